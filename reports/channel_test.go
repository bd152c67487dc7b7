package reports

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func (s *sample) site(name string) *profile.Site { return &s.run.Sites[s.blocks[name].Site] }

// spike plants a site's largest input, with its channel.
func (s *sample) spike(site string, position int32, v float32, channel int) *sample {
	s.plant(site, int(position), v)
	s.site(site).AddExtreme(profile.Extreme{
		Kind: profile.Input, Position: position, Expert: profile.None, Head: profile.None, MaxAbs: v,
		Channel: profile.Channel{Index: channel, Width: 1024, OverRMS: 30, FirstToken: position == 0},
	})
	return s
}

func checkPhrases(t *testing.T, report string, wanted map[string]bool) {
	t.Helper()
	oneLine := strings.Join(strings.Fields(report), " ")
	for phrase, want := range wanted {
		if strings.Contains(oneLine, phrase) != want {
			t.Errorf("having %q should be %v:\n%s", phrase, want, report)
		}
	}
}

func TestAFindingHasOnlyItsOwnColumnsChannel(t *testing.T) {
	s := newSample(3).spike("blk.2.ffn_down", 14, 91161, 308)
	path := s.save(t, "own.arrow")
	for format, phrase := range map[string]string{
		"text": "a spike in channel 308", "md": "308 spike", "html": "a spike in channel 308",
		"json": `"channel": 308`, "csv": "blk.2.ffn_down,308,",
	} {
		checkPhrases(t, reportIn(t, format, nil, path), map[string]bool{phrase: true, "massive": false})
	}
	// A killed run can have rows that are later than its facts.
	path = s.plant("blk.2.ffn_down", 15, 99999).save(t, "later.arrow")
	checkPhrases(t, reportIn(t, "json", nil, path), map[string]bool{`"channel": 308`: false, `"channel": null`: true})
}

func TestPeaksOnFirstTokensAreAMassiveActivation(t *testing.T) {
	for _, lastPosition := range []int32{0, 9} {
		s := newSample(4)
		for layer, position := range []int32{0, 0, lastPosition} {
			s.spike(fmt.Sprintf("blk.%d.ffn_down", layer), position, float32(3000-layer), 507)
		}
		checkPhrases(t, reportIn(t, "text", nil, s.save(t, "p.arrow")), map[string]bool{
			"in channel 507, the same channel in 3 of 4 layers": true, "a massive activation": lastPosition == 0,
		})
	}
}

func TestOnlySteadyGrowthWithinTheTrainedContextIsEstimated(t *testing.T) {
	linear := []float32{896, 1792, 3584, 7168}
	for name, c := range map[string]struct {
		sums            []float32 // at 128 tokens, 256, and so on
		trained, window int
		want            bool
	}{
		"steady":             {linear, 32768, 0, true},
		"past the context":   {linear, 8192, 0, false},
		"within a window":    {linear, 32768, 4096, false},
		"past a window":      {linear, 32768, 128, true},
		"levelling off":      {[]float32{896, 1792, 3584, 4000}, 32768, 0, false},
		"a jump":             {[]float32{10, 10, 10, 30000}, 32768, 0, false},
		"two samples":        {linear[:2], 32768, 0, false},
		"too small at first": {[]float32{0, 0, 0, 7168}, 32768, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSample(1)
			s.run.Model.TrainedContext = c.trained
			s.run.Model.SlidingWindow = c.window
			for i, sum := range c.sums {
				sample := profile.GrowthSample{Of: profile.GrowingValueSum, Tokens: 128 << i, MaxAbs: sum}
				s.site("blk.0.attn_output").AddSample(sample)
			}
			path := s.save(t, "p.arrow")
			for _, format := range []string{"text", "md", "html", "json"} {
				checkPhrases(t, reportIn(t, format, nil, path), map[string]bool{
					"would overflow f16 at about 9400 tokens": c.want, "is an estimate": c.want,
				})
			}
		})
	}
}
