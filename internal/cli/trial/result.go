package trial

import (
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
	// Pairs counts those in which both slots were read.
	Pairs   int      `json:"pairs"`
	Lending Arm      `json:"lending"`
	Held    Arm      `json:"held"`
	Verdict string   `json:"verdict"`
	Notes   []string `json:"notes,omitempty"`
	Slots   []Slot   `json:"slots"`
}

// Arm has the means over one kind of slot.
type Arm struct {
	Value      float64 `json:"value"`
	BatchCores float64 `json:"batchCores"`
}

// Judge compares the slots, which come in pairs.
func Judge(slots []Slot) *Result {
	r := &Result{Slots: slots}
	var pairs [][2]Slot // lending, and then held
	for pair := range slices.Chunk(slots, 2) {
		if len(pair) == 2 && pair[0].Fault == "" && pair[1].Fault == "" {
			if pair[0].Held {
				pairs = append(pairs, [2]Slot{pair[1], pair[0]})
			} else {
				pairs = append(pairs, [2]Slot(pair))
			}
		}
	}
	r.Pairs = len(pairs)
	var budget float64
	var busy, unconfirmed int
	for _, pair := range pairs {
		for i, arm := range []*Arm{&r.Lending, &r.Held} {
			arm.Value, arm.BatchCores = arm.Value+pair[i].Value/float64(r.Pairs), arm.BatchCores+pair[i].Batch.Cores/float64(r.Pairs)
			busy += pair[i].Batch.BusyNodes
		}
		budget, unconfirmed = budget+pair[0].Batch.Budget/float64(r.Pairs), max(unconfirmed, pair[1].Batch.Nodes-pair[1].Batch.HeldNodes)
	}
	r.estimate(pairs)
	// A hold takes little from pods that use hardly more than the tenth that it leaves. In short slots a report may be the last slot's.
	r.Verdict = r.verdict(busy == 0 && max(r.Lending.BatchCores, r.Held.BatchCores) <= 0.15*budget)

	if unconfirmed > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("Up to %d of the nodes did not report the hold, which hides any harm there. Their agents may be paused, absent or older than this command.", unconfirmed))
	}
	if faulty := slices.DeleteFunc(slices.Clone(slots), func(s Slot) bool { return s.Fault == "" }); len(faulty) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("%d of the slots could not be read, and their pairs are left out. The first: %s.", len(faulty), faulty[0].Fault))
	}
	return r
}

// estimate takes a ratio of means, which bears slots that read zero. Drift is common to a pair, and so cancels in its
// difference. What is left has a random sign, because the order was drawn, so pairs are uncorrelated however the noise is.
func (r *Result) estimate(pairs [][2]Slot) {
	if r.Lending.Value == 0 || r.Held.Value == 0 {
		return
	}
	ratio := r.Lending.Value / r.Held.Value
	if r.Ratio = &ratio; len(pairs) < 2 {
		return
	}
	var differences []float64
	for _, pair := range pairs {
		differences = append(differences, pair[0].Value/r.Lending.Value-pair[1].Value/r.Held.Value)
	}
	n := float64(len(pairs))
	factor := math.Exp(distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(0.975) * stat.StdDev(differences, nil) / math.Sqrt(n))
	r.Low, r.High = new(ratio/factor), new(ratio*factor)
}

func (r *Result) verdict(tooLittleBatch bool) string {
	switch {
	case r.Pairs < 2:
		return "Too few pairs of slots were read to tell: it takes two, and ten or more to be of use."
	case r.Low != nil && *r.Low > 1:
		if *r.Low >= 2 {
			return fmt.Sprintf("The services noticed: lending makes the query %.1f to %.1f times as high.", *r.Low, *r.High)
		}
		return fmt.Sprintf("The services noticed: lending makes the query %s worse.", percentRange(*r.Low-1, *r.High-1))
	case tooLittleBatch:
		return "Too little batch work ran to tell: the hold took next to nothing from it. Run the trial again under a real load."
	case r.Low == nil:
		return "The query was zero in every slot of at least one kind, so there is no ratio. Use one that is above zero, such as a latency."
	case *r.High < 1:
		return fmt.Sprintf("No harm was found: the query is %s lower while lending. Check that higher is worse.", percentRange(1-*r.High, 1-*r.Low))
	default:
		return fmt.Sprintf("No harm was found. If there is any, it is at most %.1f%%; a longer trial narrows that.", 100*(*r.High-1))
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
