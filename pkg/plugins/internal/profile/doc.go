// Package profile holds the one State of each scheduler profile: its line, the events that feed it, and the work that it asks for.
// The plugins only ask that State, or tell it one thing. This is a pod's way through them:
//
//  1. A reclaimed pod, or any member of a gang, joins the line (placement.Line). PreEnqueue keeps it out of the scheduling cycle,
//     and package status tells it why it waits.
//  2. When it is next and fits, the line reserves room for it and gives it a turn, and the State activates it.
//  3. It goes through kube-scheduler's filters and scores. Filter asks the line, and Reserve counts the pod on its node.
//  4. If no node passes, PostFilter tells the line why. The line may then choose victims, and asks the other plugins about them
//     through package rehearsal.
//
// A gang's seats are chosen in PostFilter too, so its first cycle always fails. Each member then goes to its seat in a cycle of
// its own, and waits in PreBind for the others.
package profile
