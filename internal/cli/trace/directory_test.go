package trace

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const (
	nodesCSV    = "node,cpu,memory\na,4000,8192\nb,2000,4096\n"
	usageHeader = "time,node,pod,cpu_request,cpu_usage,memory_request,memory_usage\n"
	usageCSV    = usageHeader + "0,a,db,1000,250,2048,512\n0,a,web,500,100,1024,0.5\n0,b,api,0,7,0,64\n42.5,a,web,500,120,1024,300\n"
)

func write(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	fmt.Fprint(w, text)
	w.Close()
	return b.String()
}

// collect copies a trace's steps.
func collect(t *Trace, err error) ([]Step, error) {
	if err != nil {
		return nil, err
	}
	var steps []Step
	for step, err := range t.Steps {
		if err != nil {
			return nil, err
		}
		steps = append(steps, step.Clone())
	}
	return steps, nil
}

func TestFilesAsUsersSaveThemGiveTheSameSteps(t *testing.T) {
	want := []Step{
		{time.Unix(0, 0), [][]Pod{
			{{"db", "", Resources{1000, 2048 * MiB}, Resources{250, 512 * MiB}}, {"web", "", Resources{500, 1024 * MiB}, Resources{100, MiB / 2}}},
			{{"api", "", Resources{}, Resources{7, 64 * MiB}}},
		}, nil},
		{time.UnixMilli(42500), [][]Pod{{{"web", "", Resources{500, 1024 * MiB}, Resources{120, 300 * MiB}}}, nil}, nil},
	}
	rows := slices.Collect(strings.Lines(usageCSV))[1:]
	slices.Reverse(rows)
	var reordered string
	for line := range strings.Lines(usageCSV) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		slices.Reverse(fields)
		reordered += "extra," + strings.Join(fields, ",") + "\n"
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(usageCSV)
	for name, content := range map[string]string{
		"plain/usage.csv":          usageCSV,
		"gzipped/usage.csv.gz":     gzipped(usageCSV),
		"rows reversed/usage.csv":  usageHeader + strings.Join(rows, ""),
		"rows repeated/usage.csv":  usageCSV + strings.Join(rows, ""),
		"other columns/usage.csv":  reordered,
		"long remarks/usage.csv":   strings.ReplaceAll(reordered, "\nextra,", "\n\"two lines,\nof text\","),
		"Windows/usage.csv":        "\ufeff" + strings.ReplaceAll(usageCSV, "\n", "\r\n"),
		"UTF-16/usage.csv":         utf16,
		"semicolons/usage.csv":     strings.ReplaceAll(usageCSV, ",", ";"),
		"tabs/usage.csv":           strings.ReplaceAll(usageCSV, ",", "\t"),
		"spaces/usage.csv":         strings.ReplaceAll(usageCSV, ",", " , "),
		"quotes/usage.csv":         strings.NewReplacer("web", `"web"`, "time", `"time"`).Replace(usageCSV),
		"capitals/usage.csv":       strings.NewReplacer("time", "Time", "cpu_", "CPU ").Replace(usageCSV),
		"title and gaps/usage.csv": "Usage, in May\n\n" + strings.ReplaceAll(usageCSV, "\n", "\n,,,\n\n"),
	} {
		t.Run(filepath.Dir(name), func(t *testing.T) {
			got, err := collect(Open(write(t, map[string]string{"nodes.csv": nodesCSV, filepath.Base(name): content})))
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("got %v, %v\nwant %v", got, err, want)
			}
		})
	}
}

func TestBadInputIsNamedByFileAndLine(t *testing.T) {
	var crowd strings.Builder
	for i := range maxPods + 1 {
		fmt.Fprintf(&crowd, "0,a,p%05d,1,1,1,1\n", i)
	}
	for _, c := range []struct{ file, content, want string }{
		{"usage.csv", usageCSV + "60,a,web,500,lots,1,1\n", `usage.csv:6: cpu_usage is "lots"`},
		{"usage.csv", "title\n" + usageCSV + "\n60,a,web,500,-1,1,1\n", `usage.csv:8: cpu_usage is "-1"`},
		{"usage.csv", usageCSV + "60,a,web,500,1,NaN,1\n", `usage.csv:6: memory_request is "NaN"`},
		{"usage.csv", usageCSV + "1767225600000,a,web,1,1,1,1\n", "usage.csv:6: time is"},
		{"usage.csv", usageCSV + "60,a,,500,1,1,1\n", "usage.csv:6: pod is empty"},
		{"usage.csv", usageCSV + "60,c,web,500,1,1,1\n", `usage.csv:6: node "c" is not in nodes.csv`},
		{"usage.csv", usageCSV + "60,a,web,500\n", "usage.csv:6: the row has 4 fields and the header 7"},
		{"usage.csv", usageCSV + "60,a,web,1,500,1,1,1\n", "usage.csv:6: the row has 8 fields"},
		{"usage.csv", usageCSV + "60,a,\"web,1,1,1,1\n", "usage.csv:6: extraneous or missing"},
		{"usage.csv", usageCSV + "60,a,\"web,1,1,1,1\n120,a,web,1,1,1,1\n180,a,web\",1,1,1,1\n", "usage.csv:6: the quote in field 3 is not closed on this line"},
		{"usage.csv", "note," + usageHeader + "\"x,0,a,web,1,1,1,1\nx\",60,a,web,1,1,1,1\n", "usage.csv:2: the quote in field 1"},
		{"nodes.csv", nodesCSV + "\"c,1,1\nd\",1,1\n", "nodes.csv:4: the quote in field 1"},
		{"usage.csv", usageCSV + "0,a,db,1000,9,2048,512\n", `usage.csv:6: line 2 has other values for pod "db"`},
		{"usage.csv", usageCSV + strings.Repeat("x", 1<<20), "usage.csv: after line 5: a line is longer"},
		{"usage.csv", usageHeader + crowd.String(), "usage.csv:5002: node \"a\" has more than 5000 pods"},
		{"usage.csv", usageHeader, "usage.csv has no rows"},
		{"usage.csv", strings.Replace(usageCSV, "cpu_usage", "cpu", 1), "missing cpu_usage"},
		{"usage.csv", "pod," + usageCSV, "the column pod twice"},
		{"usage.csv.gz", gzipped(usageCSV), "both usage.csv and usage.csv.gz"},
		{"nodes.csv", nodesCSV + "a,1,1\n", `nodes.csv:4: node "a" is listed twice`},
		{"nodes.csv", nodesCSV + "c,0,1\n", `nodes.csv:4: node "c" has no CPU`},
		{"nodes.csv", nodesCSV + "c,1000,137438953472\n", "nodes.csv:4: memory is"},
		{"nodes.csv", "node;cpu;memory\na;32.000;8192\n", `nodes.csv:2: cpu is "32.000", where the point may separate thousands`},
	} {
		files := map[string]string{"nodes.csv": nodesCSV, "usage.csv": usageCSV}
		files[c.file] = c.content
		if _, err := collect(Open(write(t, files))); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("error = %v, want %q", err, c.want)
		}
	}
}

func TestWrongUnitsGetANote(t *testing.T) {
	for _, c := range []struct{ node, pod, want string }{
		{"32000,131072", "4000,900,16384,6000", ""},
		{"940,1024", "0,7,0,64", ""},
		{"32000,131072", "4000,0.9,16384,6000", `On 1 of 1 nodes, such as "a", every cpu_usage is tiny beside the node's cpu: both must be in millicores, not cores.`},
		{"32000,131072", "4,900,16384,6000", "every cpu_request is tiny"},
		{"32000,131072", "4000,900,16384,5.9", "every memory_usage is tiny beside the node's memory: both must be in MiB, not GiB"},
		{"32,131072", "4000,900,16384,6000", "cpu in nodes.csv is too little for a node: it must be in millicores, not cores"},
		{"32,131072", "4,0.9,16384,6000", "cpu in nodes.csv is too little"},
		{"32000,128", "4000,900,16,5.9", "memory in nodes.csv is too little"},
		{"32000,1024", "4000,900,16384,6000", "memory_request is over twice"},
		{"32000,131072", "4000,900,16777216,6000", "memory_request is over twice"},
	} {
		trace, err := Open(write(t, map[string]string{"nodes.csv": "node,cpu,memory\na," + c.node, "usage.csv": usageHeader + "0,a,web," + c.pod}))
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(trace.Notes, "\n"); !strings.Contains(got, c.want) || len(trace.Notes) != min(len(c.want), 1) {
			t.Errorf("a pod of %s on a node of %s has the notes %q, want %q", c.pod, c.node, got, c.want)
		}
	}
}

func TestACutOffArchiveIsRefused(t *testing.T) {
	archive := gzipped(usageCSV)
	_, err := Open(write(t, map[string]string{"nodes.csv": nodesCSV, "usage.csv.gz": archive[:len(archive)-4]}))
	if err == nil || !strings.Contains(err.Error(), "unexpected EOF") {
		t.Errorf("error = %v", err)
	}
}
