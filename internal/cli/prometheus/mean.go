package prometheus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"time"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

// Mean averages a query over a time. It must give one series, which is never negative.
func (s *Server) Mean(ctx context.Context, query string, from, to time.Time) (float64, error) {
	const points = 30
	step := max((to.Sub(from) / points).Truncate(time.Millisecond), time.Millisecond)
	matrix, err := s.query(ctx, query, promv1.Range{Start: from, End: to, Step: step})
	if err != nil {
		return 0, err
	}
	if len(matrix) > 1 {
		return 0, fmt.Errorf("the query gives %d series, which differ in %v, such as %.200s and %.200s: select one, or wrap it in sum or max",
			len(matrix), slices.Sorted(maps.Keys(varying(matrix))), matrix[0].Metric, matrix[1].Metric)
	}
	var sum, count float64
	for _, series := range matrix {
		for _, point := range series.Values {
			if v := float64(point.Value); v < 0 {
				return 0, fmt.Errorf("the query gives %g, and a ratio needs values that are not negative", v)
			} else if !math.IsNaN(v) && !math.IsInf(v, 1) {
				sum, count = sum+v, count+1
			}
		}
	}
	if count == 0 {
		return 0, errors.New("the query gives no data")
	}
	return sum / count, nil
}

// varying returns the values of each label that has several. An absent one is empty.
func varying(matrix model.Matrix) map[model.LabelName][]model.LabelValue {
	values := map[model.LabelName][]model.LabelValue{}
	for _, series := range matrix {
		for name, value := range series.Metric {
			values[name] = append(values[name], value)
		}
	}
	for name, all := range values {
		if len(all) < len(matrix) {
			all = append(all, "")
		}
		slices.Sort(all)
		if values[name] = slices.Compact(all); len(values[name]) == 1 {
			delete(values, name)
		}
	}
	return values
}

var (
	quoted     = regexp.MustCompile(quotedText)
	rangeStart = regexp.MustCompile(`\[\s*([0-9][0-9a-z]*)`)
)

// Window is the longest range in a query, and so about how far back each of its values looks.
func Window(query string) (longest time.Duration) {
	for _, found := range rangeStart.FindAllStringSubmatch(quoted.ReplaceAllString(query, ""), -1) {
		length, _ := model.ParseDuration(found[1])
		longest = max(longest, time.Duration(length))
	}
	return longest
}
