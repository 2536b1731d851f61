package main

import (
	"fmt"
	"html"
	"maps"
	"slices"
	"strings"
)

func (r *results) markdown() string {
	var b strings.Builder
	b.WriteString("Figures are median / p99. Below n=100, p99 is the maximum. Targets are for the median.\n\n")
	b.WriteString("| Measure | ovsagentd | Floor | Peer | Target |\n|---|---|---|---|---|\n")
	for _, line := range r.rows() {
		cells := map[subject]string{}
		var peers, verdicts []string
		for _, who := range subjects() {
			s, ok := line.series[who]
			switch {
			case !ok:
			case who == ovsagentd || who == floor:
				cells[who] = s.String()
			default:
				peers = append(peers, who.title()+" "+s.String())
			}
		}
		if line.series[ovsagentd].Profiled {
			cells[ovsagentd] += ", while profiled"
		}
		for _, v := range line.verdicts() {
			text := fmt.Sprintf("%s: **%s**", v.Target, v.Outcome)
			if v.Ratio != 0 {
				text += " (" + figure(v.Ratio) + "x)"
			}
			verdicts = append(verdicts, text)
		}
		fmt.Fprintf(&b, "| %s | %s | %s | %s | %s |\n",
			line.heading(line.size), cells[ovsagentd], cells[floor], strings.Join(peers, "; "), strings.Join(verdicts, "; "))
	}
	fmt.Fprintf(&b, "\n- Machine: %s, %s of memory, Linux %s.\n", r.Machine.setting(), r.Machine.Memory, r.Machine.Kernel)
	fmt.Fprintf(&b, "- Versions: %s.\n", strings.Join(r.versions(), ", "))
	for _, name := range slices.Sorted(maps.Keys(r.Problems)) {
		fmt.Fprintf(&b, "- The last run of `%s` %s\n", name, r.Problems[name])
	}
	return b.String()
}

// versions names every ovsagentd that a figure came from, and the packages.
func (r *results) versions() []string {
	var versions []string
	for _, s := range r.Series {
		if name := "ovsagentd " + s.Version; s.Version != "" && !slices.Contains(versions, name) {
			versions = append(versions, name)
		}
	}
	return append(versions, r.Machine.Packages...)
}

// chart draws the medians as two columns of panels. Each panel has a linear scale of its own, from zero.
func (r *results) chart() string {
	const (
		margin, top             = 20, 50
		panelWidth, panelHeight = 440, 92
		labelWidth, longestBar  = 90, 280
		lineHeight              = 19
	)
	colours := map[subject]string{ovsagentd: "#0969da", floor: "#afb8c1", ovn: "#d4760a", python: "#8250df"}
	rows := slices.DeleteFunc(r.rows(), func(line row) bool { return !line.charted })
	width, height := 2*(margin+panelWidth), top+(len(rows)+1)/2*panelHeight+margin

	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n", width, height)
	b.WriteString("<title>ovsagentd beside its peers</title>\n" + `<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	text := func(x, y int, weight, words string) {
		fmt.Fprintf(&b, `<text x="%d" y="%d" font-weight="%s">%s</text>`+"\n", x, y, weight, html.EscapeString(words))
	}
	text(margin, 26, "normal", "Medians; shorter is better. Each panel has its own scale. "+r.Machine.setting()+".")
	for i, line := range rows {
		x, y := margin+i%2*panelWidth, top+i/2*panelHeight+10
		text(x, y, "bold", line.heading(line.size))
		largest := 0.0
		for _, s := range line.series {
			largest = max(largest, s.Median)
		}
		for _, who := range subjects() {
			s, ok := line.series[who]
			if !ok {
				continue
			}
			y += lineHeight
			length := 1
			if s.Median > 0 {
				length = max(1, int(s.Median/largest*longestBar))
			}
			text(x, y, "normal", who.title())
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%d" height="14" fill="%s"/>`+"\n", x+labelWidth, y-12, length, colours[who])
			text(x+labelWidth+length+6, y, "normal", figure(s.Median))
		}
	}
	return b.String() + "</svg>\n"
}
