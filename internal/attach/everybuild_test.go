//go:build cgo && linux && builds

package attach_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/internal/testenv"
	"github.com/rangeprof/rangeprof/profile"
)

func TestEveryBuildGivesTheColumnsOfARun(t *testing.T) {
	for _, build := range []int{8224, testenv.Pinned} {
		for _, gpu := range []bool{false, true} {
			for _, flash := range []string{"on", "off"} {
				t.Run(fmt.Sprintf("b%d gpu=%t fa=%s", build, gpu, flash), func(t *testing.T) {
					sameAsARun(t, build, gpu, synth.Dense(), flash)
				})
			}
		}
	}
}

var anonymous = regexp.MustCompile(`RssAnon:\s*(\d+) kB`)

// memory returns the MiB that a process and its descendants have written to.
func memory(pid string) (mib float64) {
	status, _ := os.ReadFile("/proc/" + pid + "/status") // it may have just ended
	if match := anonymous.FindSubmatch(status); match != nil {
		kB, _ := strconv.Atoi(string(match[1]))
		mib = float64(kB) / 1024
	}
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			mib += memory(child)
		}
	}
	return mib
}

func TestEveryBuildServesAThousandRequestsInFlatMemory(t *testing.T) {
	const requests, passes = 1000, 10
	const slack = 12 // MiB; the cycles of two garbage collectors move it by a few
	for _, build := range []int{8224, testenv.Pinned} {
		t.Run(fmt.Sprint("b", build), func(t *testing.T) {
			spec := textOnlyModel()
			spec.Layers = 8
			d := newWorkdir(t, build, false, spec)
			s := d.serve()
			expected := map[int32]int{}
			var used []float64
			for range passes {
				s.ask(prompts(requests / passes))
				used = append(used, memory(strconv.Itoa(s.Process.Pid)))
				for _, prompt := range prompts(requests / passes) {
					for position := range len(spec.Tokenize(prompt)) + predicted - 1 {
						expected[int32(position)]++
					}
				}
			}
			s.interrupt().exits(0, "PASS")
			t.Logf("MiB after each %d requests: %.0f", requests/passes, used)
			early := max(used[1], used[2], used[3])
			late := used[passes-1]
			if !(early > 0 && late < early+slack) {
				t.Errorf("memory grew from %.0f to %.0f MiB", early, late)
			}
			d.checkEachColumnOnce(expected, requests*predicted)
		})
	}
}

// checkEachColumnOnce compares each site with the tokens expected at each position,
// or with the number of outputs if the program computes it for those alone.
func (d *workdir) checkEachColumnOnce(expected map[int32]int, outputs int) {
	got := d.profile("out.arrow")
	for _, site := range got.Sites {
		rows := got.rows[series{profile.Input, site.Name}]
		counts := map[int32]int{}
		for _, r := range rows {
			counts[r.position]++
		}
		left := got.Uncomputed[site.Name]
		if site.HasWeight() && (left > 0 && len(rows) != outputs || left == 0 && !maps.Equal(counts, expected)) {
			d.Errorf("%s has %v columns by position, want %v", site.Name, counts, expected)
		}
	}
}
