package agent

import (
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// changeLog logs each change of policy, of mode and of Lending.
type changeLog struct {
	generation       int64
	nodePool, reason string
	mode             v1alpha1.IsolationMode
}

func (c *changeLog) log(logger klog.Logger, o *report.Outlook) {
	lending := &o.Conditions.Lending
	if o.Policy.Generation != c.generation || o.Policy.NodePool != c.nodePool {
		logger.Info("The policy changed", "generation", o.Policy.Generation, "nodePool", o.Policy.NodePool)
	}
	if o.IsolationMode != c.mode {
		logger.Info("The isolation mode changed", "mode", o.IsolationMode, "reason", o.IsolationReason)
	}
	if lending.Reason != c.reason {
		logger.Info("Lending changed", "status", lending.Status, "reason", lending.Reason, "message", lending.Message)
	}
	*c = changeLog{o.Policy.Generation, o.Policy.NodePool, lending.Reason, o.IsolationMode}
}
