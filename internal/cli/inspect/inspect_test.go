package inspect

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func TestAmountsAreWrittenForPeople(t *testing.T) {
	for _, test := range [][2]string{
		{Cores(0), "0"}, {Cores(250), "250m"}, {Cores(12_500), "12.5"}, {Cores(1999), "2"},
		{Bytes(0), "0"}, {Bytes(512 << 20), "512Mi"}, {Bytes(3 << 29), "1.5Gi"}, {Bytes(math.MaxInt64), "8Ei"},
		{RateText(RateOf(1, 0)), "∞"}, {RateText(RateOf(0, 0)), "0"}, {RateText(RateOf(4, 3)), "1.33"},
		{amountText(roundedDown(reclaimed.Resources{CPU: 1999, Memory: 2<<30 - 1})), "1.99 CPU and 1.9Gi of memory"},
	} {
		if test[0] != test[1] {
			t.Errorf("got %s, want %s", test[0], test[1])
		}
	}
}

func TestTheSchedulersArgsAreReadFromItsConfiguration(t *testing.T) {
	shipped, err := os.ReadFile("../../../manifests/scheduler-config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	edited := strings.NewReplacer("maxReportAge: 3m", "maxReportAge: 45s", "schedulerName: gleaner", "schedulerName: batch").Replace(string(shipped))
	if got := parseScheduler(edited); got.Args.MaxReportAge.Duration != 45*time.Second || !slices.Equal(got.Names, []string{"gleaner", "batch"}) {
		t.Errorf("got %+v", got)
	}
}

func TestPodUseComesFromTheMetricsAPI(t *testing.T) {
	usage := func(cpu, memory string) any {
		return map[string]any{"usage": map[string]any{"cpu": cpu, "memory": memory}}
	}
	c := fake.NewClientBuilder().WithObjects(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": map[string]any{"namespace": "batch", "name": "job"},
		"containers": []any{usage("250000000n", "1024Ki"), usage("1", "3Mi")},
	}}).Build()
	got := readMetrics(t.Context(), c, "batch")[client.ObjectKey{Namespace: "batch", Name: "job"}]
	if want := (Amount{MilliCPU: 1250, MemoryBytes: 4 << 20}); got == nil || *got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
