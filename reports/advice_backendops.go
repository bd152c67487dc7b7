package reports

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/render"
	"github.com/rangeprof/rangeprof/profile"
)

// backendOpsStruct gives a case of llama.cpp's test-backend-ops a magnitude, since its own
// fill every tensor within ±1. Each way to fill makes one tensor large and keeps the others
// well below that, so that a failure has one cause.
const backendOpsStruct = `// In tests/test-backend-ops.cpp, paste this above make_test_cases_eval().
enum peak_of { PEAK_INPUT, PEAK_BLOCK_SUM, PEAK_RESULT };

// A matmul in which every column's largest input, block sum or result is about peak.
template <typename matmul> struct test_peak : public matmul {
    const peak_of kind;
    const float peak;

    test_peak(peak_of kind, float peak, const matmul & base) : matmul(base), kind(kind), peak(peak) {}

    std::string vars() override {
        const char * names[] = {"input", "block_sum", "result"};
        char text[64];
        snprintf(text, sizeof(text), ",peak_%s=%g", names[kind], peak);
        return matmul::vars() + text;
    }

    void initialize_tensors(ggml_context * ctx) override {
        matmul::initialize_tensors(ctx);
        ggml_tensor * out = ggml_get_tensor(ctx, "out");
        const int64_t k = out->src[1]->ne[0];
        // The first terms of a column make the peak. For a result, their weights are about 16.
        const int64_t terms = std::min<int64_t>(k, kind == PEAK_INPUT ? 1 : kind == PEAK_BLOCK_SUM ? 32 : 256);
        const bool result = kind == PEAK_RESULT;
        const float term = peak / terms / (result ? 16 : 1);
        init_tensor_uniform(out->src[0], result ? 12.0f : -0.5f, result ? 20.0f : 0.5f);
        std::mt19937 random(1);
        std::uniform_real_distribution<float> rest(-std::min(1.0f, term), std::min(1.0f, term));
        std::vector<float> x(ggml_nelements(out->src[1]));
        for (int64_t i = 0; i < (int64_t) x.size(); i++) {
            x[i] = i % k >= terms ? rest(random) : i / k % 2 ? -term : term;
        }
        ggml_backend_tensor_set(out->src[1], x.data(), 0, ggml_nbytes(out->src[1]));
    }
};

// Paste this into make_test_cases_eval(), and run: test-backend-ops -p peak_
// The CPU is the reference, so a case that overflows there too proves nothing.
for (int n : {1, 8, 9, 64}) {`

const (
	// maxTestExperts keeps a MUL_MAT_ID quick to quantize. It is the usual number in test-backend-ops.
	maxTestExperts = 8
	// testedRoom is how near to an edge of f16 a shape's extreme must be to get a case.
	testedRoom = 4
)

// A peakCase is a magnitude for a test_peak.
type peakCase struct {
	kind string // as C++ spells it
	peak float32
	what string
}

// backendOpsCases returns lines of C++ that test the shapes at their extremes, and the first
// of them at the edges of the prescale too.
func (a *Advice) backendOpsCases() []string {
	var lines []string
	for _, s := range a.shapes() {
		matmul, known := s.backendOpsMatmul()
		if !known {
			continue
		}
		cases := a.extremeCases(s)
		if w := a.tested(); lines == nil && w.High <= math.MaxFloat32 {
			cases = append(cases,
				peakCase{"PEAK_INPUT", float32(w.High), "the high edge of " + w.Name()},
				peakCase{"PEAK_INPUT", float32(w.Low), "the low edge of " + w.Name()})
		}
		for _, c := range cases {
			peak := strconv.FormatFloat(float64(c.peak), 'e', -1, 32)
			lines = append(lines, "    // "+c.what,
				fmt.Sprintf("    test_cases.emplace_back(new test_peak(%s, %sf, %s));", c.kind, peak, matmul))
		}
	}
	if lines == nil {
		return nil
	}
	return slices.Concat(strings.Split(backendOpsStruct, "\n"), lines, []string{"}"})
}

// extremeCases has a case for each of a shape's extremes that is near an edge of f16 or past
// it, or that no other shape's input exceeds.
func (a *Advice) extremeCases(s testShape) (cases []peakCase) {
	add := func(kind string, c *profile.Column, what string) {
		cases = append(cases, peakCase{kind, c.MaxAbs, what + " of " + inComment(c.Site)})
	}
	isLarge := func(c *profile.Column) bool { return c != nil && c.MaxAbs > profile.F16Max/testedRoom }
	if c := s.Inputs.Largest; isLarge(c) || c.MaxAbs == a.Inputs.Largest.MaxAbs {
		add("PEAK_INPUT", c, "the largest input")
	}
	if c := s.Smallest; c != nil && (c.MaxAbs < profile.F16Min*testedRoom || c.MaxAbs == a.Smallest.MaxAbs) {
		add("PEAK_INPUT", c, "the smallest input")
	}
	if isLarge(s.BlockSum) {
		add("PEAK_BLOCK_SUM", s.BlockSum, "the largest block sum")
	}
	if isLarge(s.Result) {
		add("PEAK_RESULT", s.Result, "the largest result or running sum")
	}
	return cases
}

// backendOpsMatmul returns the case that has the shape, if test-backend-ops has one. Only the
// names of known ops and types become code.
func (s testShape) backendOpsMatmul() (code string, known bool) {
	weightType, known := gguf.TypeNamed(s.site.WeightType)
	k, m := s.dimensions()
	if _, err := weightType.Size([]int64{k, m}); !known || err != nil || k < 1 || m < 1 {
		return "", false
	}
	types := "GGML_TYPE_" + strings.ToUpper(weightType.String()) + ", GGML_TYPE_F32"
	switch s.site.Op {
	case "MUL_MAT":
		return fmt.Sprintf("test_mul_mat(%s, %d, n, %d, {1, 1}, {1, 1})", types, m, k), true
	case "MUL_MAT_ID":
		experts := min(max(s.site.Experts, 2), maxTestExperts)
		return fmt.Sprintf("test_mul_mat_id(%s, %d, 2, false, %d, n, %d)", types, experts, m, k), true
	}
	return "", false
}

// inComment quotes a site's name, so that it can neither end a comment's line nor join it to the next.
func inComment(s *profile.Site) string { return `"` + render.Plain(profile.ShownName(s.Name)) + `"` }
