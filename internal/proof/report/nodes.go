package report

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
)

// layerRows is the most rows that the error by layer takes. Beyond that, neighbours share one.
const layerRows = 16

// layerName matches the start of a node's name that gives its layer, such as enc.blk.1.
var layerName = regexp.MustCompile(`^.*?blk\.\d+`)

// jumpAt says how the error jumps at a node.
func jumpAt(quote words.Quote, n *proof.NodeError) string {
	if !n.Own.Finite() {
		return fmt.Sprintf("the error becomes NaN or inf at %s, at %s", quote.Site(n.Node), tokenAt(n.Place))
	}
	return fmt.Sprintf("the error jumps %s at %s, to an NMSE of %s at %s",
		jumpSize(*n), quote.Site(n.Node), measured(n.Own, 0), tokenAt(n.Place))
}

func jumpSize(n proof.NodeError) string { return words.Ratio(float64(n.Jump), proof.MaxJump) }

// nodesGap says why the nodes, which may be nil, cannot decide.
func nodesGap(e *proof.NodeErrors) string {
	if e == nil {
		return "it was not measured"
	}
	return e.Gap
}

// aboutJump says where the sides part, or that they do so at no one node.
func aboutJump(quote words.Quote, e *proof.NodeErrors) string {
	n := e.FirstJump()
	switch {
	case n != nil && n.Devices[0] != n.Devices[1]:
		return fmt.Sprintf("Node by node, %s (%s against %s).",
			jumpAt(quote, n), quote(n.Devices[0]), quote(n.Devices[1]))
	case n != nil:
		return "Node by node, " + jumpAt(quote, n) + "."
	case e.Gap != "":
		return "No jump in the error was seen, but " + e.Gap + "."
	}
	steepest := e.Steepest()
	return fmt.Sprintf("The error jumps at no node. Its steepest rise is %s, at %s, and a jump is above %dx.",
		jumpSize(steepest), quote.Site(steepest.Node), proof.MaxJump)
}

func addNodeErrors(d *render.Document, e *proof.NodeErrors) {
	if e == nil {
		return
	}
	plot := render.Plot{Title: "NMSE of B against A, by node"}
	for _, n := range e.Nodes {
		point := render.Point{Label: d.Quote(n.Node), Value: float64(n.NMSE), Marked: n.Jumps()}
		plot.Points = append(plot.Points, point)
	}
	d.Plot(plot)

	t := render.NewTable("error by layer", "worst node", ">NMSE", "1e-8 to 1, by powers of ten")
	layers := byLayer(e.Nodes)
	for group := range slices.Chunk(layers, (len(layers)-1)/layerRows+1) {
		nodes := slices.Concat(group...)
		label := d.Quote(layerOf(nodes[0]))
		if len(group) > 1 {
			label += " to " + d.Quote(layerOf(nodes[len(nodes)-1]))
		}
		worst := slices.MaxFunc(nodes, func(a, b proof.NodeError) int { return cmp.Compare(a.NMSE, b.NMSE) })
		mark := words.If(slices.ContainsFunc(nodes, proof.NodeError.Jumps), " jump")
		t.Add(label, d.Quote.Site(worst.Node), measured(worst.NMSE, 0), bar(float64(worst.NMSE))+mark)
	}
	d.Table(t)
	d.Paragraph(words.If(e.Unmatched > 0, "B's graph lacks "+words.Count(e.Unmatched, "node")+" of A's."))
}

func layerOf(n proof.NodeError) string { return cmp.Or(layerName.FindString(n.Node), n.Node) }

// byLayer gathers each layer's nodes, which a backend may run out of turn.
func byLayer(nodes []proof.NodeError) (layers [][]proof.NodeError) {
	index := map[string]int{}
	for _, n := range nodes {
		name := layerOf(n)
		if _, known := index[name]; !known {
			index[name] = len(layers)
			layers = append(layers, nil)
		}
		layers[index[name]] = append(layers[index[name]], n)
	}
	return layers
}

// bar has three characters for each power of ten from 1e-8 to 1.
func bar(nmse float64) string {
	const powers, each = 8, 3
	length := min(powers, max(0, powers+math.Log10(nmse))) * each
	return strings.Repeat("=", int(math.Round(length)))
}
