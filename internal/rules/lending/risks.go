package lending

import "gleaner.dev/gleaner/internal/rules/reclaimed"

// AtRisks visits the forecast and the offer that a measured outlook would have had at other risks, without overselling or a slowdown.
// It costs much less than a decision for each.
func (l *Lender) AtRisks(o *Outlook, percents []float64, visit func(i int, cpu, memory *Terms)) {
	cpu, memory := *o.CPU, *o.Memory
	cpuRule, memoryRule := Rules(&o.Policy.Settings, reclaimed.Resources{CPU: cpu.Capacity, Memory: memory.Capacity})
	memoryRule.Ceiling = memory.Ceiling
	for i, risk := range percents {
		cpu.OnlineForecast = max(l.CPUHistory.Peak(risk), cpu.OnlineUse)
		memory.OnlineForecast = reclaimed.Sum(max(l.MemoryHistory.Peak(risk), memory.OnlineUse), memory.KeptCache)
		visit(i, cpu.complete(cpuRule, 1), memory.complete(memoryRule, 1))
	}
}
