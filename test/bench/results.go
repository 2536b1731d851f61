package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	resultsFile = "results.json"
	tableFile   = "results.md"
	chartFile   = "chart.svg"
	logFile     = "failures.log"

	resultsVersion = 1
)

// results is the contents of resultsFile.
type results struct {
	Version int      `json:"version"`
	Machine machine  `json:"machine"`
	Series  []series `json:"series"`
	// Problems says, by step, why its last run ended early.
	Problems map[string]string `json:"problems"`
}

// series is the samples of one subject in one row.
type series struct {
	Measure measureID `json:"measure"`
	Size    int       `json:"size"`
	Subject subject   `json:"subject"`
	Unit    string    `json:"unit"`
	Median  float64   `json:"median"`
	P99     float64   `json:"p99"`
	N       int       `json:"n"`
	Samples []float64 `json:"samples"`
	Taken   time.Time `json:"taken"`
	// These are set only for ovsagentd.
	Version  string    `json:"ovsagentd_version,omitempty"`
	Profiled bool      `json:"profiled,omitempty"`
	Verdicts []verdict `json:"verdicts,omitempty"`
}

func newSeries(m measureID, size int, s subject, samples []float64) series {
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	return series{
		Measure: m, Size: size, Subject: s, Unit: m.describe().unit, N: n, Samples: samples,
		Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, P99: sorted[int(math.Ceil(0.99*float64(n)))-1],
		Taken: time.Now().UTC().Truncate(time.Second),
	}
}

func (s series) String() string {
	if s.N == 1 {
		return figure(s.Median) + " (n=1)"
	}
	return fmt.Sprintf("%s / %s (n=%d)", figure(s.Median), figure(s.P99), s.N)
}

// figure rounds to three digits, or to a whole number.
func figure(value float64) string {
	if math.Abs(value) >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func loadResults(path string) (*results, error) {
	r := &results{Version: resultsVersion}
	text, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	case err == nil:
		if err = json.Unmarshal(text, r); err == nil {
			err = r.check()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; remove it, or choose another -out", path, err)
	}
	if r.Problems == nil {
		r.Problems = map[string]string{}
	}
	return r, nil
}

func (r *results) check() error {
	if r.Version != resultsVersion {
		return fmt.Errorf("it has version %d, not %d", r.Version, resultsVersion)
	}
	for _, s := range r.Series {
		if s.Measure.rank() < 0 || !slices.Contains(subjects(), s.Subject) {
			return fmt.Errorf("it has an unknown series, %q of %q", s.Measure, s.Subject)
		}
	}
	return nil
}

// adopt notes the machine, and refuses to mix its figures with another's.
func (r *results) adopt(m machine) error {
	if len(r.Series) > 0 && r.Machine.setting() != m.setting() {
		return fmt.Errorf("the earlier results are from %s, and this is %s; choose another -out", r.Machine.setting(), m.setting())
	}
	r.Machine = m
	return nil
}

func (r *results) put(s series) {
	r.Series = append(slices.DeleteFunc(r.Series, func(old series) bool { return compareSeries(old, s) == 0 }), s)
	slices.SortFunc(r.Series, compareSeries)
}

func compareSeries(a, b series) int {
	return cmp.Or(a.Measure.rank()-b.Measure.rank(), a.Size-b.Size, cmp.Compare(a.Subject, b.Subject))
}

// row is one measure at one size.
type row struct {
	measure
	size   int
	series map[subject]series
}

func (r *results) rows() []row {
	var rows []row
	for _, s := range r.Series {
		if last := len(rows) - 1; last < 0 || rows[last].id != s.Measure || rows[last].size != s.Size {
			rows = append(rows, row{s.Measure.describe(), s.Size, map[subject]series{}})
		}
		rows[len(rows)-1].series[s.Subject] = s
	}
	return rows
}

func (r row) verdicts() []verdict {
	var verdicts []verdict
	for _, g := range r.targets {
		if g.holdsAt(r.size) {
			verdicts = append(verdicts, g.judge(r))
		}
	}
	return verdicts
}

// save writes the three files. Each is replaced whole, so that an interrupted run loses nothing.
func (r *results) save(dir string) error {
	for _, line := range r.rows() {
		if s, ok := line.series[ovsagentd]; ok {
			s.Verdicts = line.verdicts()
			r.put(s)
		}
	}
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	for name, contents := range map[string]string{resultsFile: string(text) + "\n", tableFile: r.markdown(), chartFile: r.chart()} {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path+".new", []byte(contents), 0o644); err != nil {
			return err
		}
		if err := os.Rename(path+".new", path); err != nil {
			return err
		}
	}
	return nil
}
