package trial

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// Result is what a trial found. Its JSON form is the command's.
type Result struct {
	// Ratio is the query's mean while lending, divided by its mean while held. Low and High are its 95% interval.
	// They are null where they cannot be had.
	Ratio *float64 `json:"ratio"`
	Low   *float64 `json:"low"`
	High  *float64 `json:"high"`
	// Pairs counts those that were compared.
	Pairs   int    `json:"pairs"`
	Lending Arm    `json:"lending"`
	Held    Arm    `json:"held"`
	Verdict string `json:"verdict"`
	// Conclusive is false if the trial cannot tell.
	Conclusive bool     `json:"conclusive"`
	Notes      []string `json:"notes,omitempty"`
	Slots      []Slot   `json:"slots"`
}

// Arm has the means over one kind of slot.
type Arm struct {
	Value      float64 `json:"value"`
	BatchCores float64 `json:"batchCores"`
}

// pair is two neighbouring slots, both of which were read.
type pair struct{ lending, held Slot }

// Judge compares the slots, which come in pairs.
func Judge(slots []Slot) *Result {
	r := &Result{Slots: slots}
	read := pairsOf(slots)
	var sound []pair
	var gap string
	for _, p := range read {
		gap = cmp.Or(gap, p.held.Gap())
		if p.held.Gap() == "" {
			sound = append(sound, p)
		}
	}
	// An agent that restarts spoils a slot or two. What is left of more than that is not the trial that was asked for.
	if gap != "" && len(sound) < max(2, len(read)*3/4) {
		r.judgeUnheld(read, gap)
	} else {
		r.judgeHeld(sound)
		if gap != "" {
			r.note("%d of the pairs are left out, because their hold was not complete. In the first, %s.", len(read)-len(sound), gap)
		}
	}
	if faulty := slices.DeleteFunc(slices.Clone(slots), func(s Slot) bool { return s.Fault == "" }); len(faulty) > 0 {
		r.note("%d of the slots could not be read, and their pairs are left out. The first: %s.", len(faulty), faulty[0].Fault)
	}
	return r
}

func (r *Result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func pairsOf(slots []Slot) (pairs []pair) {
	for two := range slices.Chunk(slots, 2) {
		switch {
		case len(two) < 2 || two[0].Fault != "" || two[1].Fault != "":
		case two[0].Held:
			pairs = append(pairs, pair{lending: two[1], held: two[0]})
		default:
			pairs = append(pairs, pair{lending: two[0], held: two[1]})
		}
	}
	return pairs
}

func (r *Result) judgeHeld(pairs []pair) {
	r.estimate(pairs)
	var budget float64
	var busy, silent int
	for _, p := range pairs {
		budget += p.lending.Batch.Budget / float64(len(pairs))
		busy += p.lending.Batch.BusyNodes + p.held.Batch.BusyNodes
		silent = max(silent, p.held.Batch.Nodes-p.held.Batch.HeldNodes)
	}
	// A hold takes little from pods that use hardly more than the tenth that it leaves. In short slots a report may be the last slot's.
	tooLittleBatch := busy == 0 && max(r.Lending.BatchCores, r.Held.BatchCores) <= 0.15*budget
	r.Verdict, r.Conclusive = r.verdict(tooLittleBatch)
	if silent > 0 {
		r.note("Up to %d of the nodes did not report the hold. They have no agent, or had no reclaimed pods.", silent)
	}
}

// judgeUnheld is for a hold that was not complete. That can show harm, but never that there is none.
func (r *Result) judgeUnheld(pairs []pair, gap string) {
	r.estimate(pairs)
	if r.harmed() {
		r.Verdict, r.Conclusive = r.verdict(false)
		r.note("The harm may be greater, because batch pods were not fully held back: %s.", gap)
		return
	}
	r.Ratio, r.Low, r.High = nil, nil, nil
	r.Verdict = fmt.Sprintf("The trial cannot tell, because batch pods were not held back: %s. See kubectl gleaner doctor.", gap)
}

func (r *Result) harmed() bool { return r.Low != nil && *r.Low > 1 }

func (a *Arm) add(slot Slot, pairs int) {
	a.Value += slot.Value / float64(pairs)
	a.BatchCores += slot.Batch.Cores / float64(pairs)
}

// estimate takes a ratio of means, which bears slots that read zero. Drift is common to a pair, and so cancels in its
// difference. What is left has a random sign, because the order was drawn, so pairs are uncorrelated however the noise is.
func (r *Result) estimate(pairs []pair) {
	r.Pairs = len(pairs)
	for _, p := range pairs {
		r.Lending.add(p.lending, r.Pairs)
		r.Held.add(p.held, r.Pairs)
	}
	if r.Lending.Value == 0 || r.Held.Value == 0 {
		return
	}
	ratio := r.Lending.Value / r.Held.Value
	if r.Ratio = &ratio; len(pairs) < 2 {
		return
	}
	var differences []float64
	for _, p := range pairs {
		differences = append(differences, p.lending.Value/r.Lending.Value-p.held.Value/r.Held.Value)
	}
	n := float64(len(pairs))
	factor := math.Exp(distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(0.975) * stat.StdDev(differences, nil) / math.Sqrt(n))
	r.Low, r.High = new(ratio/factor), new(ratio*factor)
}

// mostHarmOverlooked is the highest ratio that an interval may allow, and still clear lending.
const mostHarmOverlooked = 1.5

func (r *Result) verdict(tooLittleBatch bool) (verdict string, conclusive bool) {
	switch {
	case r.Pairs < 2:
		return "Too few pairs of slots were read to tell: it takes two, and ten or more to be of use.", false
	case r.harmed() && *r.Low >= 2:
		return fmt.Sprintf("The services noticed: lending makes the query %.1f to %.1f times as high.", *r.Low, *r.High), true
	case r.harmed():
		return fmt.Sprintf("The services noticed: lending makes the query %s worse.", percentRange(*r.Low-1, *r.High-1)), true
	case tooLittleBatch:
		return "Too little batch work ran to tell: the hold took next to nothing from it. Run the trial again under a real load.", false
	case r.Low == nil:
		return "The query was zero in every slot of at least one kind, so there is no ratio. Use one that is above zero, such as a latency.", false
	case *r.High < 1:
		return fmt.Sprintf("No harm was found: the query is %s lower while lending. Check that higher is worse.", percentRange(1-*r.High, 1-*r.Low)), true
	case *r.High > mostHarmOverlooked:
		return fmt.Sprintf("The trial cannot tell: the query varies so much that lending could make it up to %.0f%% worse. Run it for longer.", 100*(*r.High-1)), false
	default:
		return fmt.Sprintf("No harm was found. If there is any, it is at most %.1f%%; a longer trial narrows that.", 100*(*r.High-1)), true
	}
}

func percentRange(low, high float64) string {
	return fmt.Sprintf("%.1f%% to %.1f%%", 100*low, 100*high)
}

// Findings give the figures, a sentence to a line.
func (r *Result) Findings() (lines []string) {
	if r.Low != nil {
		lines = append(lines, fmt.Sprintf("Lending ÷ held is %.3f, with a 95%% interval of %.3f to %.3f, over %d pairs of slots.", *r.Ratio, *r.Low, *r.High, r.Pairs))
	}
	if r.Pairs > 0 {
		lines = append(lines,
			fmt.Sprintf("The query's mean was %.4g while lending, and %.4g while held.", r.Lending.Value, r.Held.Value),
			fmt.Sprintf("Batch pods used %.2f cores while lending, and %.2f while held.", r.Lending.BatchCores, r.Held.BatchCores))
	}
	return lines
}
