// Package agent is the loop on each node. Each of its ticks has four steps:
//
//  1. Sense. sense.Sensor reads the node into a Snapshot.
//  2. Decide. decide.Lender turns the snapshot's Sample into a Decision, without I/O.
//  3. Isolate. isolate.Isolator hands both to each lever: memory, page cache, disk, CPU quota, CPU priority and network.
//     A lever changes cgroups through cgroup.Writer, which records the original, repairs drift and tells systemd.
//  4. Report. report.Reporter says when the NodeHeadroom is due, and kube.Outbox sends it, and then the evictions.
//
// To add a lever:
//
//  1. Add its setting to v1alpha1.Settings and its default to package policy, and run `make generate manifests`.
//  2. Add a cgroup.Control, with a row in each table of controlFiles. Add it to InheritPod too, or a lost record would leave
//     the limit in force.
//  3. Write the rule in package cuts, and have Cuts.Decide put its result in Limits. A new measurement is a field of
//     lending.Sample, which package sense fills.
//  4. Write the lever in package isolate, after the example of memory.go, and list it in New. Its faults then show as NotEnforcing.
//  5. Give the control's file to package cgrouptest, and test the lever with forEachLayout and in test/e2e.
package agent
