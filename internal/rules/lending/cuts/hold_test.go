package cuts

import (
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
)

func TestAHoldNeverLoosensADiskCut(t *testing.T) {
	const mi = 1 << 20
	cut := map[types.UID]lending.Disks{lending.ThePool: {"8:0": {3 * mi, 2 * mi}, "8:16": {50 * mi}}, "at the floor": {"8:0": {2 * mi}}}
	var h hold
	for _, c := range []struct{ use, want map[types.UID]lending.Disks }{
		{
			map[types.UID]lending.Disks{lending.ThePool: {"8:0": {100 * mi}, "8:16": {40 * mi}}, "at the floor": {"8:0": {2 * mi}}},
			map[types.UID]lending.Disks{lending.ThePool: {"8:0": {3 * mi, 2 * mi, 50}, "8:16": {4 * mi, 0, 50}}, "at the floor": {"8:0": {2 * mi, 0, 50}}},
		},
		{ // A pod that has only read so far begins to write.
			map[types.UID]lending.Disks{lending.ThePool: {"8:16": {4 * mi, 80 * mi}}},
			map[types.UID]lending.Disks{lending.ThePool: {"8:0": {3 * mi, 2 * mi, 50}, "8:16": {4 * mi, 8 * mi, 50, 50}}, "at the floor": {"8:0": {2 * mi, 0, 50}}},
		},
	} {
		d := Limits{DiskLimits: cut}
		if h.take(&d, &lending.Sample{Disks: lending.DiskReading{Reclaimed: c.use}}, true); !reflect.DeepEqual(d.DiskLimits, c.want) {
			t.Errorf("got %v, want %v", d.DiskLimits, c.want)
		}
	}
	if cut[lending.ThePool]["8:16"] != (lending.DiskRates{50 * mi}) {
		t.Errorf("the cut's own limits changed to %v", cut)
	}
}
