package importer

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/runtime"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// highestRate stands for a rate without bound, which the policy cannot write.
const highestRate = 1_000_000

// carried holds settings as JSON, by their names with dots between levels.
type carried map[string]string

// conversion turns a peer's number into a setting's JSON, with a remark if the two do not mean quite the same.
type conversion func(peer float64) (setting, remark string)

// carry converts the fields that have a setting, and notes the others.
func (f findings) carry(fields []peerField, values strategy) carried {
	settings := carried{}
	for _, known := range fields {
		value, set := values[known.name]
		switchedOn, _ := valueOf[bool](values, known.needs)
		switch {
		case !set:
		case known.dropped != "":
			inside := ""
			if names := namesWithin(value.raw, 4); len(names) > 0 {
				inside = " (" + strings.Join(names, ", ") + ")"
			}
			f.note(value.path, "not carried over"+inside+": "+known.dropped)
		case known.needs != "" && !switchedOn:
			f.note(value.path, "not carried over: it has no effect unless enable beside it is true")
		case known.convert != nil:
			number, _ := valueOf[float64](values, known.name)
			setting, remark := known.convert(number)
			settings[known.becomes] = setting
			if remark != "" {
				f.note(value.path, fmt.Sprintf("becomes %s: %s, as %s", known.becomes, setting, remark))
			}
		case known.becomes != "":
			settings[known.becomes] = string(value.raw)
		}
	}
	return settings
}

// namesWithin lists the fields of an object, down to the given depth.
func namesWithin(raw json.RawMessage, depth int) []string {
	if depth == 0 {
		return nil
	}
	var names []string
	members, _ := membersOf(raw)
	for _, member := range members {
		inner := namesWithin(member.raw, depth-1)
		if len(inner) == 0 {
			names = append(names, member.key)
		} else {
			names = append(names, member.key+": {"+strings.Join(inner, ", ")+"}")
		}
	}
	return names
}

func (c carried) settings() v1alpha1.Settings {
	var settings v1alpha1.Settings
	for name, value := range c {
		for _, level := range slices.Backward(strings.Split(name, ".")) {
			value = fmt.Sprintf("{%q:%s}", level, value)
		}
		runtime.Must(json.Unmarshal([]byte(value), &settings)) // the field's check has seen to its type
	}
	return settings
}

// defaultOf returns a setting's built-in value as JSON. That of an amount is zero.
func defaultOf(name string) string {
	value, err := json.Marshal(policy.Defaults())
	runtime.Must(err)
	for level := range strings.SplitSeq(name, ".") {
		var members map[string]json.RawMessage
		if json.Unmarshal(value, &members) != nil || members[level] == nil {
			return "0"
		}
		value = members[level]
	}
	return string(value)
}

func (f peerField) defaultHere() string {
	if f.ourDefault != "" {
		return f.ourDefault
	}
	return defaultOf(f.becomes)
}

// noteDefaults names each default that differs from the peer's and that some node will meet.
func (t *Translation) noteDefaults(peer string, fields []peerField, unset func(peerField) bool) {
	for _, f := range fields {
		if f.peerDefault == "" || !unset(f) {
			continue
		}
		ours := f.defaultHere()
		if f.ourDefault == "" {
			ours = f.becomes + ": " + ours
		}
		name := strings.TrimPrefix(f.name, katalystReclaim)
		t.Notes = append(t.Notes, fmt.Sprintf("default differs: where %s is unset, %s uses %s and Gleaner uses %s", name, peer, f.peerDefault, ours))
	}
}

func asPercent(percent float64) (setting, remark string) {
	whole := math.Round(min(percent, 100))
	if math.Abs(whole-percent) > 1e-6 {
		remark = "percentages are whole numbers up to 100"
	}
	return strconv.Itoa(int(whole)), remark
}

func ratioAsPercent(ratio float64) (setting, remark string) { return asPercent(ratio * 100) }

func asRate(rate float64) (setting, remark string) {
	if rate < 1 || rate > highestRate {
		remark = fmt.Sprintf("rates are from 1 to %d here", highestRate)
	}
	rounded := math.Round(min(max(rate, 1), highestRate)*1e6) / 1e6
	return strconv.Quote(strconv.FormatFloat(rounded, 'f', -1, 64)), remark
}
