package prometheus

import "fmt"

const (
	cpuUse, memoryUse = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"

	cpuOrMemory = `resource=~"cpu|memory"`
	// A pod's own cgroup, and its sandbox's, have no container's name.
	containers, wholePods, machine = `container!="",container!="POD",pod!=""`, `container=~"|POD",pod!=""`, `id="/"`

	// longestScrape is the window that holds two samples of any series.
	longestScrape = "15m"
)

// Every query takes a max first, since two scrapers, or a restart, give one container several series.

func byPod(query string) string {
	return "sum by (namespace, pod, node) (max by (namespace, pod, node, container) (" + query + "))"
}

// podUse is the larger of a pod's own figure and the sum of its containers'. Under gVisor and Kata only the first is there, and in the pool only the second.
func (s *Server) podUse(metric, matchers string, of func(selector string) string) string {
	return fmt.Sprintf(`max by (namespace, pod, node) (label_replace(%s, "part", "containers", "", "") or max by (namespace, pod, node) (%s))`,
		byPod(of(s.series(metric, containers+matchers))), of(s.series(metric, wholePods+matchers)))
}

func asItIs(selector string) string { return selector }

func (s *Server) sizes() string {
	const sized = `resource=~"cpu|memory|pods"`
	return fmt.Sprintf("max by (node, resource) (%s) or max by (node, resource) (%s)", s.series("kube_node_status_capacity", sized), s.series("kube_node_status_allocatable", sized))
}

func (s *Server) reserved() string {
	return fmt.Sprintf("max by (node, resource) (%s) - max by (node, resource) (%s)",
		s.series("kube_node_status_capacity", cpuOrMemory), s.series("kube_node_status_allocatable", cpuOrMemory))
}

// requests include native sidecars'. Where kube-state-metrics is too old to mark them, they are the init containers that are running.
func (s *Server) requests(resource string) string {
	return byPod(fmt.Sprintf("%s or (%s and on (namespace, pod, container) (%s or (%s unless on () %[3]s)))",
		s.series("kube_pod_container_resource_requests", resource), s.series("kube_pod_init_container_resource_requests", resource),
		s.series("kube_pod_init_container_info", `restart_policy="Always"`), s.series(memoryUse, containers)))
}

const podInfoLabels = "namespace, pod, node, created_by_kind, created_by_name, priority_class, host_network, exported_pod"

// podInfo lasts for as long as a pod's other series can.
func (s *Server) podInfo() string {
	return fmt.Sprintf("max by (%s) (%s or on (namespace, pod) max_over_time(%[2]s[%s]))", podInfoLabels, s.series("kube_pod_info", `node!=""`), longestScrape)
}

// livePods have not ended. cAdvisor's series cannot tell: they have their own timestamps, and so are returned for five minutes more.
func (s *Server) livePods() string {
	return fmt.Sprintf("max by (namespace, pod) (%s == 1 or (%s unless on (namespace, pod) (%s or %s)))",
		s.series("kube_pod_status_phase", `phase=~"Running|Pending"`), s.series("kube_pod_info", `node!=""`),
		s.series("kube_pod_status_phase", `phase="Running"`), s.series("kube_pod_completion_time", ""))
}

// podCPU falls back on irate where scrapes are too rare for two in one step. That would go on long after a pod's end.
func (s *Server) podCPU() string {
	return fmt.Sprintf("%s or on (namespace, pod) (%s and on (namespace, pod) %s)",
		s.podUse(cpuUse, "", func(counter string) string { return "rate(" + counter + "[5m])" }),
		s.podUse(cpuUse, "", func(counter string) string { return "irate(" + counter + "[" + longestScrape + "])" }), s.livePods())
}

func rate(counter string) string {
	return fmt.Sprintf("(rate(%s[5m]) or irate(%[1]s[%s]))", counter, longestScrape)
}

// machineCPU and machineMemory are cAdvisor's figures for a whole node. kube-prometheus-stack drops those, and has node-exporter's.
func (s *Server) machineCPU() (cadvisor, exporter string) {
	modes := func(matcher string) string {
		return "max by (node, instance, cpu, mode) " + rate(s.series("node_cpu_seconds_total", matcher))
	}
	return "max by (node, instance) " + rate(s.series(cpuUse, machine)),
		fmt.Sprintf("count by (node, instance) (%s) - sum by (node, instance) (%s) or sum by (node, instance) (%s)",
			modes(`mode="idle"`), modes(`mode=~"idle|iowait"`), modes(`mode!~"idle|iowait"`))
}

func (s *Server) machineMemory() (cadvisor, exporter string) {
	byMachine := func(name, matchers string) string {
		return "max by (node, instance) (" + s.series(name, matchers) + ")"
	}
	return byMachine(memoryUse, machine), byMachine("node_memory_MemTotal_bytes", "") + " - " + byMachine("node_memory_MemAvailable_bytes", "")
}
