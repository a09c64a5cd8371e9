package controller

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/controller/stored"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
)

// trimCached drops from a cached object what is large and never read. Of a report it keeps a few numbers.
func trimCached(object any) (any, error) {
	if report, isMap := object.(*unstructured.Unstructured); isMap && report.GetKind() == "NodeHeadroom" && report.Object["offer"] == nil {
		decoded, _ := stored.DecodeReport(report) // one that cannot be read offers nothing
		offer := map[string]any{}
		if read := placement.ReportOf(decoded); read.Lending {
			offer = map[string]any{"cpu": read.Offered.CPU, "memory": read.Offered.Memory, "time": read.Time.Unix()}
		}
		report.Object["offer"], report.Object["status"] = offer, map[string]any{"policyGeneration": policyGeneration(report)}
	}
	return cache.TransformStripManagedFields()(object)
}

// clusterOffer sums the offers of the nodes that lend.
func clusterOffer(ctx context.Context, cached client.Reader, now time.Time) (offered reclaimed.Resources, err error) {
	reports := &unstructured.UnstructuredList{Object: stored.Empty("NodeHeadroomList").Object}
	err = cached.List(ctx, reports, client.UnsafeDisableDeepCopy)
	for _, report := range reports.Items {
		number := func(name string) int64 {
			value, _, _ := unstructured.NestedInt64(report.Object, "offer", name)
			return value
		}
		if now.Sub(time.Unix(number("time"), 0)) <= config.DefaultHeadroomArgs().MaxReportAge.Duration {
			offered = offered.Add(reclaimed.Resources{CPU: number("cpu"), Memory: number("memory")})
		}
	}
	return offered, err
}
