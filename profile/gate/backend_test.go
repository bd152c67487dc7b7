package gate

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

var sourceEngine = profile.Engine{Build: "b12651"}

// A tableCase is one column at one site. Its expectations are read from llama.cpp's source.
type tableCase struct {
	backend string
	engine  profile.Engine
	site    profile.Site
	kind    profile.Kind
	value   float32
	// want has the least and most tokens of each path that breaks, as "9-0 2-0".
	want string
}

func (c tableCase) check(t *testing.T) {
	t.Helper()
	run := testRun(2)
	run.Kinds = profile.Kinds
	run.Engine = c.engine
	c.site.Name = "blk.0.site"
	run.Sites[1] = c.site
	blocks := []*profile.Block{inputs(0, 1), columnsOf(profile.Output, 0, 1), columnsOf(c.kind, 1, c.value)}
	a := assess(t, save(t, run, blocks...), Policy{Backend: c.backend})
	var widths []string
	backend := must(FindBackend(c.backend))
	for _, p := range backend.Predict(a.Ranges) {
		widths = append(widths, fmt.Sprintf("%d-%d", p.Widths[0], p.Widths[1]))
	}
	if got := strings.Join(widths, " "); got != c.want {
		t.Errorf("%+v: predicted at the widths %q", c, got)
	}
	want := profile.Pass
	if c.want != "" {
		want = profile.Fail
	}
	if got := a.Verdict(true); got != want {
		t.Errorf("%+v: the gate's verdict is %v, want %v; %q", c, got, want, a.Shortfalls)
	}
}

func checkTable(t *testing.T, cases []tableCase) {
	t.Helper()
	for _, c := range cases {
		c.check(t)
	}
}

func matmul(weightType string) profile.Site {
	return profile.Site{Op: "MUL_MAT", WeightType: weightType, Shape: []int64{256, 256}, SourceType: "f32"}
}

func TestAnOldRowHoldsUnlessTheBuildIsKnownToBePastIt(t *testing.T) {
	for _, c := range []struct {
		engine      profile.Engine
		cpu, vulkan bool // whether it is past their old rows
	}{
		{profile.Engine{}, false, false},
		{profile.Engine{Build: "b9222", GGMLVersion: "0.12.0"}, false, false},
		{profile.Engine{Build: "b12650"}, false, false},
		{profile.Engine{Build: "b12651"}, true, true},
		{profile.Engine{Build: "b100000"}, true, true},
		{profile.Engine{Build: "b12767", GGMLVersion: "0.12.0"}, false, false},
		{profile.Engine{Commit: "f5e6915"}, true, true},
		{profile.Engine{Commit: "f5e6915c28f10330885fcb9243a93ae98d3115ab"}, true, true},
		{profile.Engine{Commit: "f5e6915c3"}, false, false},
		{profile.Engine{Commit: "f5e"}, false, false},
		{profile.Engine{GGMLVersion: "0.9.4"}, false, false},
		{profile.Engine{GGMLVersion: "0.26.0"}, false, true},
		{profile.Engine{GGMLVersion: "1.0.0"}, false, true},
		{profile.Engine{GGMLVersion: "1.0.3", GGMLCommit: "3c585b3"}, false, true},
		{profile.Engine{GGMLVersion: "1.0.0", GGMLCommit: "f5e6915"}, true, true},
		{profile.Engine{GGMLVersion: "1.1.0"}, true, true},
		{profile.Engine{GGMLVersion: "2.0.0"}, true, true},
	} {
		cpu := tableCase{"cpu", c.engine, matmul("f16"), profile.Input, 9e4, "0-0"}
		if c.cpu {
			cpu.want = ""
		}
		vulkan := tableCase{"vulkan", c.engine, profile.Site{Op: "FLASH_ATTN_EXT"}, profile.ValueSum, 1e5, "0-0"}
		if c.vulkan {
			vulkan.want = ""
		}
		checkTable(t, []tableCase{cpu, vulkan})
	}
}

func TestCUDAsRows(t *testing.T) {
	attention := profile.Site{Op: "FLASH_ATTN_EXT", Precision: "f32", Scale: 0.125}
	precise := func(weightType string) profile.Site {
		s := matmul(weightType)
		s.Precision = "f32"
		return s
	}
	checkTable(t, []tableCase{
		{"cuda", sourceEngine, matmul("q5_K"), profile.BlockSum, 7e4, "3-0 2-0"},
		{"cuda", sourceEngine, matmul("q4_K"), profile.BlockSum, 7e4, "4-0 2-0"},
		{"cuda", sourceEngine, precise("q4_K"), profile.Input, 9e6, "0-0"},
		{"cuda", sourceEngine, precise("q8_0"), profile.Input, 9e6, "0-8"},
		{"cuda", sourceEngine, precise("q8_0"), profile.Input, 8e6, ""},
		{"hip", sourceEngine, matmul("q8_0"), profile.Input, 9e4, "64-0 9-0"},
		{"cuda", sourceEngine, matmul("tq1_0"), profile.Input, 9e6, ""},
		{"cuda", sourceEngine, matmul("tq2_0"), profile.Output, 9e4, ""},
		{"cuda", sourceEngine, precise("f8_e4m3"), profile.Input, 9e6, ""},
		{"cuda", sourceEngine, matmul("f8_e4m3"), profile.Input, 9e4, "9-0"},
		{"cuda", sourceEngine, matmul("f8_e4m3"), profile.Output, 9e4, "9-0"},
		{"cuda", sourceEngine, attention, profile.Score, 2.0e6, ""},
		{"cuda", sourceEngine, attention, profile.Score, 2.1e6, "0-0"},
	})
}

func TestVulkansAndWebGPUsRows(t *testing.T) {
	precise := matmul("q8_0")
	precise.Precision = "f32"
	heads := profile.Site{Op: "MUL_MAT", WeightType: "q8_0", Shape: []int64{128, 512, 16}}
	experts := heads
	experts.Op = "MUL_MAT_ID"
	checkTable(t, []tableCase{
		{"vulkan", sourceEngine, profile.Site{Op: "FLASH_ATTN_EXT", Scale: 0.125}, profile.Query, 5.2e5, "2-0"},
		{"vulkan", sourceEngine, profile.Site{Op: "FLASH_ATTN_EXT", Scale: 0.125}, profile.Query, 5.3e5, "2-0 0-0"},
		{"vulkan", sourceEngine, profile.Site{Op: "FLASH_ATTN_EXT", Scale: 2}, profile.Query, 4e4, "0-0"},
		{"vulkan", sourceEngine, profile.Site{Op: "FLASH_ATTN_EXT"}, profile.Query, 7e4, "2-0 0-0"},
		{"vulkan", sourceEngine, profile.Site{Op: "MUL_MAT", Role: "kq"}, profile.Input, 7e4, "2-0"},
		{"vulkan", sourceEngine, profile.Site{Op: "MUL_MAT", Role: "dec.kqv_2"}, profile.Output, 7e4, "2-0"},
		{"vulkan", sourceEngine, heads, profile.Input, 7e4, "2-0"},
		{"vulkan", sourceEngine, experts, profile.Input, 7e4, "9-0"},
		{"vulkan", sourceEngine, precise, profile.Input, 9e6, "9-0 0-8"},
		{"webgpu", sourceEngine, precise, profile.Input, 9e6, "5-0 0-4"},
		{"webgpu", sourceEngine, matmul("iq4_nl"), profile.Input, 9e6, "5-0"},
	})
}

func TestMetalKeepsF32InputsLongerInNewBuilds(t *testing.T) {
	uneven := matmul("f16")
	uneven.Shape = []int64{96, 256}
	checkTable(t, []tableCase{
		{"metal", sourceEngine, matmul("q8_0"), profile.Input, 9e4, "17-0"},
		{"metal", sourceEngine, uneven, profile.Input, 9e4, "17-0 9-16"},
		{"metal", profile.Engine{}, matmul("q8_0"), profile.Input, 9e4, "9-0"},
		{"metal", profile.Engine{}, uneven, profile.Input, 9e4, "9-0"},
	})
}

func TestARMSumsInF16WhereX86DoesNot(t *testing.T) {
	precise := matmul("f16")
	precise.Precision = "f32"
	patches := matmul("f16")
	patches.SourceType = "f16"
	attention := profile.Site{Op: "FLASH_ATTN_EXT", Precision: "f32"}
	checkTable(t, []tableCase{
		{"cpu", profile.Engine{}, precise, profile.Output, 7e4, ""},
		{"arm", profile.Engine{}, precise, profile.Output, 7e4, "0-0"},
		{"cpu-arm", profile.Engine{}, matmul("q8_0"), profile.Output, 7e4, ""},
		{"cpu", profile.Engine{}, attention, profile.Score, 321000, ""},
		{"arm", profile.Engine{}, attention, profile.Score, 321000, "0-63 0-0"},
		{"arm", sourceEngine, attention, profile.Score, 321000, ""},
		{"arm", sourceEngine, precise, profile.Output, 7e4, ""},
		{"arm", sourceEngine, patches, profile.Output, 7e4, "0-0"},
		{"arm", sourceEngine, matmul("q4_1"), profile.BlockSum, 7e4, "0-0"},
	})
}

func TestAMatmulThatAGPURefusesHasTheCPUsLimits(t *testing.T) {
	for _, backend := range []string{"cuda", "vulkan", "metal", "webgpu"} {
		for _, precision := range []string{"f32", "bf16"} {
			f16 := matmul("f16")
			q41 := matmul("q4_1")
			f16.SourcePrecision = precision
			q41.SourcePrecision = precision
			checkTable(t, []tableCase{
				{backend, sourceEngine, f16, profile.Input, 9e6, ""},
				{backend, sourceEngine, f16, profile.Output, 9e4, ""},
				{backend, sourceEngine, q41, profile.Weight, 9e4, ""},
				{backend, sourceEngine, q41, profile.Input, 9e4, ""},
				{backend, sourceEngine, q41, profile.Input, 9e6, "0-0"},
				{backend, sourceEngine, q41, profile.BlockSum, 9e4, "0-0"},
			})
		}
	}
	asking := matmul("f16")
	asking.SourcePrecision = "f32"
	checkTable(t, []tableCase{
		{"vulkan", profile.Engine{GGMLVersion: "0.25.3"}, asking, profile.Input, 9e4, "9-0"},
		{"metal", sourceEngine, matmul("nvfp4"), profile.Input, 9e4, ""},
		{"metal", sourceEngine, matmul("nvfp4"), profile.Input, 9e6, "0-0"},
	})
}

func TestWeightsAndCasts(t *testing.T) {
	checkTable(t, []tableCase{
		{"cpu", sourceEngine, matmul("q8_0"), profile.Weight, 2e5, ""},
		{"vulkan", sourceEngine, matmul("q8_0"), profile.Weight, 2e5, "9-0"},
		{"vulkan", sourceEngine, matmul("f32"), profile.Weight, 2e5, "9-0"},
		{"vulkan", sourceEngine, matmul("bf16"), profile.Weight, 2e5, ""},
		{"metal", sourceEngine, matmul("f32"), profile.Weight, 2e5, "17-0"},
		{"metal", sourceEngine, matmul("bf16"), profile.Weight, 2e5, ""},
		{"webgpu", sourceEngine, matmul("bf16"), profile.Weight, 2e5, "5-0"},
		{"cuda", sourceEngine, matmul("f32"), profile.Weight, 2e5, ""},
		{"cuda", sourceEngine, matmul("q8_0"), profile.Weight, 2e5, "64-0 9-0"},
	})
	for _, backend := range BackendFlags() {
		tableCase{backend, sourceEngine, profile.Site{Op: "IM2COL"}, profile.Cast, 4e5, "0-0"}.check(t)
	}
}

func TestOtherOpsHaveRowsOfTheirOwn(t *testing.T) {
	type narrowed struct {
		op   string
		kind profile.Kind
	}
	want := map[narrowed][]string{
		{"CONV_2D", profile.Input}:            {"cuda", "vulkan", "metal"},
		{"CONV_2D", profile.Output}:           {"vulkan"},
		{"CONV_3D", profile.Input}:            {"cuda", "vulkan"},
		{"CONV_3D", profile.Output}:           {"vulkan"},
		{"CONV_TRANSPOSE_2D", profile.Input}:  {"vulkan"},
		{"CONV_TRANSPOSE_2D", profile.Output}: {"vulkan"},
		{"LIGHTNING_INDEXER", profile.Input}:  {"cuda", "metal"},
		{"SSM_SCAN", profile.Input}:           {"cuda"},
	}
	ops := strings.Fields(`OUT_PROD CONV_2D CONV_3D CONV_2D_DW CONV_TRANSPOSE_1D CONV_TRANSPOSE_2D LIGHTNING_INDEXER
		SSM_CONV SSM_SCAN RWKV_WKV6 RWKV_WKV7 GATED_LINEAR_ATTN GATED_DELTA_NET SOLVE_TRI DSV4_HC_PRE`)
	for _, op := range ops {
		for _, kind := range []profile.Kind{profile.Input, profile.Output} {
			var got []string
			for _, b := range Backends {
				if b.narrowest(&sourceEngine, &profile.Site{Op: op}, kind) != nil {
					got = append(got, b.Flags[0])
				}
			}
			if !slices.Equal(got, want[narrowed{op, kind}]) {
				t.Errorf("the %s of %s is narrowed by %q, want %q", kind, op, got, want[narrowed{op, kind}])
			}
		}
	}
	tableCase{"cpu", profile.Engine{Build: "b9222"}, profile.Site{Op: "CONV_2D"}, profile.Input, 9e4, "0-0"}.check(t)
}

func TestAnUncoveredBackendIsNoTypo(t *testing.T) {
	wants := map[string]string{"sycl": "is not covered", "OpenCL": "is not covered", "vulcan": "is no backend"}
	for name, want := range wants {
		if _, err := FindBackend(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", name, err, want)
		}
	}
}
