package trace

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLineBytes  = 64 << 10
	maxTitleLines = 20
	// maxNumber is above any machine or date, and below where bytes or nanoseconds overflow.
	maxNumber = 4e9
)

// row is one line of a CSV file. Its fields are in the order of the columns asked for.
type row struct {
	columns, fields []string
	line            int
	separator       rune
	// err is the first bad field, so that a caller can read them all and check once.
	err error
}

func (r *row) text(i int) string {
	if r.fields[i] == "" && r.err == nil {
		r.err = fmt.Errorf("%s is empty", r.columns[i])
	}
	return r.fields[i]
}

func (r *row) number(i int) float64 {
	v, err := strconv.ParseFloat(r.text(i), 64)
	if (err != nil || !(v >= 0 && v <= maxNumber)) && r.err == nil {
		r.err = fmt.Errorf("%s is %.40q: want a plain number from 0 to %.0f, in seconds, millicores or MiB", r.columns[i], r.fields[i], maxNumber)
	}
	// Spreadsheets that separate fields with semicolons separate thousands with points.
	if r.separator == ';' && r.err == nil {
		if whole, fraction, _ := strings.Cut(r.fields[i], "."); len(fraction) == 3 && len(whole) <= 3 && v >= 1 {
			r.err = fmt.Errorf("%s is %q, where the point may separate thousands: leave it out, or separate the fields with commas", r.columns[i], r.fields[i])
		}
	}
	return v
}

// readTable calls visit for each row of a plain or gzipped CSV file, and adds the file and line to its error.
// The first `required` columns must be in the header.
func readTable(path string, columns []string, required int, visit func(*row) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var data io.Reader = file
	if strings.HasSuffix(path, ".gz") {
		if data, err = gzip.NewReader(file); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	text := bufio.NewReaderSize(&shortLines{from: transform.NewReader(data, unicode.BOMOverride(transform.Nop))}, 2*maxLineBytes)
	head, err := findHeader(text, columns, required)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	records := csv.NewReader(text)
	records.Comma, records.FieldsPerRecord, records.ReuseRecord = head.separator, -1, true
	records.TrimLeadingSpace = head.separator != '\t'
	r := row{line: head.line, separator: head.separator, columns: columns, fields: make([]string, len(columns))}
	for {
		record, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("%s:%d: %w", path, head.line+bad.StartLine, bad.Err)
		}
		if err != nil {
			return fmt.Errorf("%s: after line %d: %w", path, r.line, err)
		}
		line, _ := records.FieldPos(0)
		r.line = head.line + line
		if blank(record) {
			continue
		}
		if lastLine, _ := records.FieldPos(len(record) - 1); lastLine > line || strings.Contains(record[len(record)-1], "\n") {
			err = head.checkQuotes(record)
		}
		if err = cmp.Or(err, head.pick(record, r.fields)); err == nil {
			err = visit(&r)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, r.line, err)
		}
	}
}

func blank(fields []string) bool {
	return !slices.ContainsFunc(fields, func(f string) bool { return strings.TrimSpace(f) != "" })
}

// header says how a file is laid out.
type header struct {
	line, width int
	separator   rune
	positions   []int // of each column asked for; -1 if absent
}

// findHeader reads up to and including the first line that names every required column.
func findHeader(text *bufio.Reader, columns []string, required int) (header, error) {
	missing := columns[:required]
	for line := 1; line <= maxTitleLines; line++ {
		content, err := text.ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return header{}, err
		}
		content = strings.ToLower(content)
		for _, separator := range ",;\t|" {
			names := strings.Split(content, string(separator))
			for i, name := range names {
				names[i] = strings.ReplaceAll(strings.Trim(name, "\" \t\r\n\u00a0"), " ", "_")
			}
			absent := slices.DeleteFunc(slices.Clone(columns[:required]), func(c string) bool { return slices.Contains(names, c) })
			if len(absent) == 0 {
				return newHeader(line, separator, names, columns)
			}
			if len(absent) < len(missing) {
				missing = absent
			}
		}
	}
	return header{}, fmt.Errorf("no header line with the columns %s: missing %s", strings.Join(columns[:required], ","), strings.Join(missing, ", "))
}

func newHeader(line int, separator rune, names, columns []string) (header, error) {
	h := header{line: line, separator: separator, width: len(names)}
	for _, column := range columns {
		at := slices.Index(names, column)
		if slices.Contains(names[at+1:], column) {
			return header{}, fmt.Errorf("line %d has the column %s twice", line, column)
		}
		h.positions = append(h.positions, at)
	}
	return h, nil
}

// pick copies the wanted columns of a record into fields.
func (h header) pick(record, fields []string) error {
	if len(record) <= slices.Max(h.positions) || !blank(record[min(h.width, len(record)):]) {
		return fmt.Errorf("the row has %d fields and the header %d", len(record), h.width)
	}
	for i, at := range h.positions {
		if at >= 0 {
			fields[i] = strings.TrimSpace(record[at])
		}
	}
	return nil
}

// checkQuotes refuses a field that holds other rows. A remark in a column that is not read may have several lines.
func (h header) checkQuotes(record []string) error {
	for i, field := range record {
		if strings.Contains(strings.TrimSpace(field), "\n") && (slices.Contains(h.positions, i) || strings.Count(field, string(h.separator)) >= h.width-1) {
			return fmt.Errorf("the quote in field %d is not closed on this line, and swallows what follows: remove it, and the one that closes it", i+1)
		}
	}
	return nil
}

// shortLines fails on an endless line, which the CSV reader would hold in memory. It ends every line in LF.
type shortLines struct {
	from    io.Reader
	length  int
	afterCR bool
}

func (s *shortLines) Read(p []byte) (int, error) {
	if s.length > maxLineBytes {
		return 0, fmt.Errorf("a line is longer than %d bytes", maxLineBytes)
	}
	n, err := s.from.Read(p)
	if s.afterCR || bytes.IndexByte(p[:n], '\r') >= 0 {
		n = s.unifyEnds(p[:n])
	}
	s.length += n
	if end := bytes.LastIndexByte(p[:n], '\n'); end >= 0 {
		s.length = n - end - 1
	}
	return n, err
}

func (s *shortLines) unifyEnds(text []byte) (kept int) {
	for _, b := range text {
		second := b == '\n' && s.afterCR
		if s.afterCR = b == '\r'; s.afterCR {
			b = '\n'
		}
		if !second {
			text[kept], kept = b, kept+1
		}
	}
	return kept
}
