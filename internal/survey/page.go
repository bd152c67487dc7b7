package survey

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"

	"github.com/rangeprof/rangeprof/internal/gpu"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.js
	pageScript string
)

// A page holds the jobs that the checks give a device, and the bits that must
// come back. Its script knows nothing of any kernel.
type page struct {
	Version        string              `json:"version"`
	Shaders        []string            `json:"shaders"`
	Blobs          []string            `json:"blobs"` // in gzip, then base64
	Checks         []pageCheck         `json:"checks"`
	BehaviourTests []pageBehaviourTest `json:"controls"`

	shaders, blobs map[string]int
}

type (
	pageCheck struct {
		Name        string   `json:"name"`
		Job         *pageJob `json:"job"`
		Baseline    *pageJob `json:"baseline,omitempty"`
		Want        int      `json:"want"` // a blob, unless there is a baseline
		SignedZeros bool     `json:"signedZeros"`
	}
	pageBehaviourTest struct {
		Name       string         `json:"name"`
		Job        *pageJob       `json:"job"`
		Behaviours map[string]int `json:"behaviours"` // blobs
	}
	pageJob struct {
		Buffers []pageBuffer `json:"buffers"`
		Passes  []pagePass   `json:"passes"`
		// order gives the word of the job's output that each value of the kernel's
		// result is. They differ where the host sorts columns by expert.
		order []float32
	}
	pageBuffer struct {
		Size int  `json:"size"`
		Blob *int `json:"blob,omitempty"`
	}
	pagePass struct {
		Shader  int      `json:"shader"`
		Params  []uint32 `json:"params"`
		Buffers []int    `json:"buffers"`
		Groups  [2]int   `json:"groups"`
	}
)

// Page returns one HTML file that runs the exact checks and the behaviour tests in a
// browser. It asks for nothing else, and making it needs no adapter.
func Page(version string) ([]byte, error) {
	p, err := newPage(version)
	if err != nil {
		return nil, err
	}
	return p.html()
}

func newPage(version string) (p *page, err error) {
	p = &page{Version: version, shaders: map[string]int{}, blobs: map[string]int{}}
	for _, c := range exactChecks() {
		entry := pageCheck{Name: c.name, SignedZeros: c.signedZeros}
		entry.Job, err = p.record(c.run)
		if err == nil && c.baseline != nil {
			entry.Baseline, err = p.record(c.baseline)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		entry.Want = p.expect(entry.Job, c.want)
		p.Checks = append(p.Checks, entry)
	}
	for _, c := range behaviourTests() {
		entry := pageBehaviourTest{Name: c.name, Behaviours: map[string]int{}}
		if entry.Job, err = p.record(c.run); err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		for _, b := range c.behaviours {
			entry.Behaviours[b.name] = p.expect(entry.Job, b.gives)
		}
		p.BehaviourTests = append(p.BehaviourTests, entry)
	}
	return p, nil
}

func (p *page) html() ([]byte, error) {
	var b bytes.Buffer
	t := template.Must(template.New("page").Parse(pageSource))
	err := t.Execute(&b, map[string]any{"Data": p, "Script": template.JS(pageScript)})
	return b.Bytes(), err
}

// expect stores a kernel's result in the order of its job's output.
func (p *page) expect(job *pageJob, want []float32) int {
	output := make([]float32, len(want))
	for i, v := range want {
		output[int(job.order[i])] = v
	}
	return p.blob(gpu.View[byte](output))
}

func (p *page) blob(data []byte) int {
	return intern(p.blobs, &p.Blobs, string(data), func() string {
		var b bytes.Buffer
		w := gzip.NewWriter(&b)
		_, _ = w.Write(data) // a bytes.Buffer takes everything
		_ = w.Close()
		return base64.StdEncoding.EncodeToString(b.Bytes())
	})
}

// intern returns the place of a key's value in a list, and adds it if it is new.
func intern[K comparable, V any](places map[K]int, list *[]V, key K, value func() V) int {
	if _, found := places[key]; !found {
		places[key] = len(*list)
		*list = append(*list, value())
	}
	return places[key]
}

// record runs a kernel on a device that only writes down its job.
func (p *page) record(k kernel) (*pageJob, error) {
	r := &recorder{page: p}
	order, err := k(r)
	if err != nil {
		return nil, err
	}
	if r.jobs != 1 || len(order) != r.words {
		return nil, fmt.Errorf("a page needs one job whose output is the result, not %d that give %d words for %d",
			r.jobs, r.words, len(order))
	}
	r.job.order = order
	return &r.job, nil
}

// A recorder answers a job with the number of each word of its output.
type recorder struct {
	page        *page
	job         pageJob
	jobs, words int
}

func (*recorder) Info() gpu.Info         { return gpu.Info{} }
func (*recorder) Keep(*gpu.Buffer) error { return nil }
func (*recorder) Release(*gpu.Buffer)    {}
func (*recorder) Close()                 {}

func (r *recorder) Run(passes []gpu.Pass, read func([]byte)) error {
	r.jobs++
	places := map[*gpu.Buffer]int{}
	for _, pass := range passes {
		entry := pagePass{Params: pass.Params, Groups: pass.Groups}
		entry.Shader = intern(r.page.shaders, &r.page.Shaders, pass.Shader, func() string { return pass.Shader })
		for _, b := range pass.Buffers {
			r.words = b.Size / 4
			entry.Buffers = append(entry.Buffers, intern(places, &r.job.Buffers, b, func() pageBuffer {
				if b.Data == nil {
					return pageBuffer{Size: b.Size}
				}
				return pageBuffer{b.Size, new(r.page.blob(b.Data))}
			}))
		}
		r.job.Passes = append(r.job.Passes, entry)
	}
	numbers := make([]float32, r.words)
	for i := range numbers {
		numbers[i] = float32(i)
	}
	read(gpu.View[byte](numbers))
	return nil
}
