package reports

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/internal/render/words"
	"github.com/rangeprof/rangeprof/profile"
)

// worstFirst returns the indexes of the runs, in that order.
func (s *Summary) worstFirst() []int {
	order := make([]int, len(s.runs))
	verdicts := make([]profile.Verdict, len(s.runs))
	peaks := make([]float32, len(s.runs))
	for i := range s.runs {
		r := &s.runs[i]
		order[i] = i
		verdicts[i] = r.Verdict(true)
		peaks[i] = maxAbs(r.Judgements[0].Largest)
	}
	slices.SortStableFunc(order, func(a, b int) int {
		if s.Gated && verdicts[a] != verdicts[b] {
			return int(verdicts[b] - verdicts[a])
		}
		return cmp.Or(int(s.runs[b].status()-s.runs[a].status()), int(verdicts[b]-verdicts[a]),
			cmp.Compare(peaks[b], peaks[a]))
	})
	return order
}

// tally counts the runs by the verdict on their model.
func (s *Summary) tally(style render.Style) string {
	counts := map[status]int{}
	for i := range s.runs {
		counts[s.runs[i].status()]++
	}
	var parts []string
	for st := statusBreaks; st >= statusFits; st-- {
		if counts[st] > 0 {
			parts = append(parts, fmt.Sprintf("%s for %d", style.Strong(st.word()), counts[st]))
		}
	}
	return fmt.Sprintf("Of %d profiles, the verdict is %s. The worst comes first.", len(s.runs), words.List(parts))
}

// overview has a row for each of the given runs.
func (s *Summary) overview(style render.Style, runs []int) render.Table {
	t := render.NewTable("model", "verdict", ">tokens", ">min input", ">max input", "where")
	for _, i := range runs {
		w := s.wording(i, style.Quote)
		j := w.main()
		least, most, where := "-", "-", ""
		if j.Smallest != nil {
			least = strongIf(style, j.Below > 0, w.value(j.Smallest))
		}
		if j.Largest != nil {
			most = strongIf(style, j.Above > 0, w.value(j.Largest))
			where = w.quote.Site(j.Largest.Site.Name)
		}
		verdict := w.shortVerdict()
		if w.status() == statusFits {
			verdict = statusFits.word()
		}
		t.Add(w.quote(words.Clip(w.Label, maxName)), verdict, fmt.Sprint(w.facts().Tokens), least, most, where)
	}
	return t
}

// strongIf flags a figure that fails.
func strongIf(style render.Style, fails bool, figure string) string {
	if fails {
		return style.Strong(figure + " !")
	}
	return figure
}
