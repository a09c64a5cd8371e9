// Package forecast predicts the peak of a node's online use over the next hour. It does no I/O.
//
// The forecast is present use, plus what new pods may still take, plus a margin. One method and one set of constants serve both
// CPU and memory. Each pod keeps a few fading peaks (pod.go). Pods seldom burst together, so the margin is a root sum of squares
// (margin.go). It has three parts:
//
//   - The known is what pods have done before: their own peaks, those at this time of day, the node's, and a rise that is under way.
//   - The novel is for a pod that goes higher than it ever has.
//   - Doubt is for young pods, which have not shown their bursts yet.
//
// A level of caution widens all three, and the last two fastest. Each node learns which level meets a risk (calibration.go). It keeps
// a forecast every five minutes, and notes an hour later how wide the margin had to be. It then takes the narrowest margin whose rate
// of misses, blended with the rate that it was made to have, is within the risk.
package forecast
