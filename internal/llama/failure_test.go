//go:build cgo

package llama_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rangeprof/rangeprof/internal/child"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// patchEngine builds a libllama that is the job's own with some functions replaced.
// The source can reach the real ones as REAL(name).
func patchEngine(t *testing.T, job *llama.Job, source string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "libllama.so")
	lib := filepath.Dir(job.Library)
	cc := exec.Command("cc", "-shared", "-fPIC", "-o", path, "-I", filepath.Join(lib, "../include"), "-x", "c", "-",
		"-x", "none", "-Wl,--no-as-needed,-rpath,"+lib, job.Library)
	cc.Stdin = strings.NewReader("#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <llama.h>\n" +
		"#define REAL(f) ((__typeof__(&f))dlsym(RTLD_NEXT, #f))\n" + source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	job.Library = path
}

func withContextParams(change string) string {
	return `struct llama_context *llama_init_from_model(struct llama_model *m, struct llama_context_params p) {` +
		change + `; return REAL(llama_init_from_model)(m, p); }`
}

func mustFail(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %v, want one line that says %q", err, cause)
	}
	if f, ok := errors.AsType[*child.Failure](err); ok && strings.Contains(strings.Join(f.Log, "\n"), "goroutine") {
		t.Errorf("the log has a stack trace: %q", f.Log)
	}
	if left := children(); len(left) > 0 {
		t.Errorf("processes %v are left", left)
	}
}

func children() (pids []int) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestEngineThatCannotBeDrivenIsRefused(t *testing.T) {
	for cause, source := range map[string]string{
		"without calling the eval callback": withContextParams("p.cb_eval = 0"),
		"threads, it took 9":                withContextParams("p.n_threads = 9"),
		"tokens, it took 8":                 withContextParams("p.n_ubatch = 8"),
		"ggml_tensor is too small":          "size_t ggml_tensor_overhead(void) { return 200; }",
		"ggml_tensor.name is not laid out": `struct ggml_tensor *ggml_set_name(struct ggml_tensor *t, const char *s) {
			return t; }`,
		"cb_eval cannot be found": `struct llama_context_params llama_context_default_params(void) {
			struct llama_context_params p = REAL(llama_context_default_params)();
			p.type_k = GGML_TYPE_Q8_0; return p; }`,
		"more than one graph": `int32_t llama_decode(struct llama_context *c, struct llama_batch b) {
			REAL(llama_decode)(c, b); b.pos = 0; return REAL(llama_decode)(c, b); }`,
	} {
		t.Run(cause, func(t *testing.T) {
			job := pinnedCPU.job(t, synth.Dense(), text)
			patchEngine(t, &job, source)
			mustFail(t, llama.Record(t.Context(), job, profile.Run{}, create(t), child.Options{}, nil), cause)
		})
	}
}

func TestLibraryThatIsNotLlamaIsRefused(t *testing.T) {
	job := pinnedCPU.job(t, synth.Dense(), text)
	job.Library = filepath.Join(filepath.Dir(job.Library), "libggml.so")
	err := llama.Record(t.Context(), job, profile.Run{}, create(t), child.Options{}, nil)
	mustFail(t, err, "it lacks llama_backend_init")
	job.Library = job.Model
	err = llama.Record(t.Context(), job, profile.Run{}, create(t), child.Options{}, nil)
	mustFail(t, err, "cannot load the engine")
}

func TestEngineThatSkipsTokensLeavesGaps(t *testing.T) {
	job := pinnedCPU.job(t, synth.Dense(), text)
	patchEngine(t, &job, `int32_t llama_decode(struct llama_context *c, struct llama_batch b) {
		b.logits = 0; return REAL(llama_decode)(c, b); }`)
	var sites []string
	for _, gap := range pinnedCPU.record(t, job).Gaps {
		if gap.Kind == profile.Input {
			sites = append(sites, gap.Site)
		}
	}
	if got := strings.Join(sites, " "); got != "blk.2.ffn_gate blk.2.ffn_up blk.2.ffn_down output" {
		t.Errorf("the gaps are at %q", got)
	}
}

func TestColumnsAreSavedWhenTheEngineCrashes(t *testing.T) {
	const batch, good = 4, 3
	spec := synth.Dense()
	for cause, end := range map[string]string{
		"the engine aborted: fork.c:7: out of luck": `ggml_abort("/home/someone/fork.c", 7, "out of luck")`,
		"the engine crashed (SIGSEGV":               `*(volatile int *)0 = 0`,
		"(status -3)":                               `return -3`,
	} {
		t.Run(cause, func(t *testing.T) {
			job := pinnedCPU.job(t, spec, text)
			job.Ubatch = batch
			patchEngine(t, &job, fmt.Sprintf(`int32_t llama_decode(struct llama_context *c, struct llama_batch b) {
				static int calls; if (calls++ == %d) %s; return REAL(llama_decode)(c, b); }`, good, end))
			w := create(t)
			mustFail(t, llama.Record(t.Context(), job, profile.Run{}, w, child.Options{}, nil), cause)
			r := read(t, w.Path())
			tokens := spec.Tokenize(text)[:batch*good]
			want := forward(t, spec, tokens).Products["output"]
			if err := compareInputs(r.inputs("output"), want, tokens); err != nil {
				t.Error(err)
			}
			if r.Stopped == "" || strings.Contains(r.Stopped, "/") || r.Tokens != batch*good {
				t.Errorf("stopped for %q after %d tokens", r.Stopped, r.Tokens)
			}
		})
	}
}

func TestStoppedRunIsSavedAsPartial(t *testing.T) {
	for cause, stop := range map[string]func(context.CancelFunc){
		"interrupted": func(cancel context.CancelFunc) { cancel() },
		"it was killed": func(context.CancelFunc) {
			for _, pid := range children() {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		job := pinnedCPU.job(t, synth.Dense(), strings.Repeat(text, 1000))
		w := create(t)
		job.Ubatch = 8
		mustFail(t, llama.Record(ctx, job, profile.Run{}, w, child.Options{}, func(run profile.Run) {
			if run.Tokens == 16 {
				stop(cancel)
			}
		}), cause)
		r := read(t, w.Path())
		columns := len(r.inputs("output"))
		if r.Stopped == "" || r.Tokens >= r.TokensPlanned || columns < int(r.Tokens) {
			t.Errorf("%s: stopped for %q with %d columns of %d tokens", cause, r.Stopped, columns, r.Tokens)
		}
	}
}

// averagingPools makes the reductions in the engine's graph wrong, from its n'th graph on.
func averagingPools(n int) string {
	return `bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t s, struct ggml_cgraph *g) {
		static int graphs;
		if (++graphs >= ` + strconv.Itoa(n) + `)
			for (int i = 0; i < ggml_graph_n_nodes(g); i++)
				if (ggml_graph_node(g, i)->op == GGML_OP_POOL_2D)
					ggml_graph_node(g, i)->op_params[0] = GGML_OP_POOL_AVG;
		return REAL(ggml_backend_sched_alloc_graph)(s, g); }`
}

func TestWrongReductionsInsideTheEngineAreNotUsed(t *testing.T) {
	job := pinnedCPU.job(t, synth.Dense(), short...)
	job.Parallel = 1
	want := pinnedCPU.record(t, job)
	job.Reduce = llama.ReduceInGraph
	for wrongFrom, used := range map[int]int64{1: 0, 3: 1} {
		patched := job
		patchEngine(t, &patched, averagingPools(wrongFrom))
		w := create(t)
		var notices []string
		o := child.Options{Notice: func(line string) { notices = append(notices, line) }}
		if err := llama.Record(t.Context(), patched, profile.Run{}, w, o, nil); err != nil {
			t.Fatal(err)
		}
		got := read(t, w.Path())
		if err := sameRows(got, want, fusion); err != nil {
			t.Errorf("wrong from graph %d: %v", wrongFrom, err)
		}
		// Results that were used before it went wrong can no longer be trusted.
		if got.Reduction.Graphs != used || len(got.Gaps) != int(used) || len(notices) != 1 {
			t.Errorf("wrong from graph %d: %+v, the gaps %v and %q", wrongFrom, got.Reduction, got.Gaps, notices)
		}
	}
}

// The scheduler frees a compute buffer for a larger graph, while the last one is being recorded.
func TestTheRecorderAsksNothingOfAComputeBufferThatMayBeFreed(t *testing.T) {
	const abortsAtALateQuestion = `#include <stdlib.h>
		#include <unistd.h>
		static _Atomic bool allocating;
		bool ggml_backend_sched_alloc_graph(ggml_backend_sched_t s, struct ggml_cgraph *g) {
			allocating = true;
			usleep(50000);
			allocating = false;
			return REAL(ggml_backend_sched_alloc_graph)(s, g); }
		ggml_backend_buffer_type_t ggml_backend_buffer_get_type(ggml_backend_buffer_t b) {
			if (allocating && ggml_backend_buffer_get_usage(b) == GGML_BACKEND_BUFFER_USAGE_COMPUTE) abort();
			usleep(100);
			return REAL(ggml_backend_buffer_get_type)(b); }`
	job := pinnedCPU.job(t, synth.Dense(), short...)
	job.Parallel = 1
	job.Reduce = llama.ReduceInGraph
	patchEngine(t, &job, abortsAtALateQuestion)
	if r := pinnedCPU.record(t, job); r.Reduction.Graphs != 3 {
		t.Errorf("reduced as %+v", r.Reduction)
	}
}

func TestTheHeadRunsOnlyIfSomethingNeedsItsResult(t *testing.T) {
	const abortsAtTheHead = `#include <stdlib.h>
		#include <string.h>
		enum ggml_status ggml_backend_graph_compute_async(ggml_backend_t b, struct ggml_cgraph *g) {
			for (int i = 0; i < ggml_graph_n_nodes(g); i++) {
				struct ggml_tensor *n = ggml_graph_node(g, i);
				if (n->op == GGML_OP_MUL_MAT && !strcmp(n->name, "result_output")) abort();
			}
			return REAL(ggml_backend_graph_compute_async)(b, g); }`
	large := synth.Plant{Kind: profile.Input, Site: "output", Token: " the", Magnitude: 9e4}
	for name, c := range map[string]struct {
		spec     synth.Spec
		kinds    []profile.Kind
		generate int
		runs     bool
	}{
		"inputs alone":           {synth.Dense(), nil, 0, false},
		"results":                {synth.Dense(), []profile.Kind{profile.Output}, 0, true},
		"generation":             {synth.Dense(), nil, 1, true},
		"an input that is large": {planted(large), nil, 0, true},
	} {
		job := pinnedCPU.job(t, c.spec, text)
		job.Kinds = c.kinds
		job.Generate = c.generate
		patchEngine(t, &job, abortsAtTheHead)
		w := create(t)
		err := llama.Record(t.Context(), job, profile.Run{}, w, child.Options{}, nil)
		if ran := err != nil; ran != c.runs {
			t.Errorf("%s: %v", name, err)
		} else if !ran {
			checkInputs(t, read(t, w.Path()), c.spec, c.spec.Tokenize(text))
		}
	}
}
