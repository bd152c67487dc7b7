package gate

import (
	"slices"

	"github.com/rangeprof/rangeprof/profile"
)

// Backends says what each backend narrows. Of two narrowings with one limit, the
// one that more users meet comes first. The table in docs/backends.md is made of it.
var Backends = []Backend{
	{
		Name: "CPU (x86)", Flags: []string{"cpu"}, Tested: true,
		devices: []string{"CPU", "BLAS"}, Narrowings: slices.Concat(cpuRows, sharedRows),
	},
	{
		Name: "CPU (ARM)", Flags: []string{"arm", "cpu-arm"},
		devices: []string{"CPU", "BLAS"}, Narrowings: slices.Concat(cpuRows, armRows, sharedRows),
	},
	{
		Name: "CUDA/HIP", Flags: []string{"cuda", "hip"}, isGPU: true, unsupported: []string{"tq1_0", "tq2_0"},
		devices: []string{"CUDA", "ROCm"}, Narrowings: slices.Concat(cudaRows, fallbackRows, sharedRows),
	},
	{
		Name: "Vulkan", Flags: []string{"vulkan"}, Tested: true, isGPU: true, unsupported: []string{"f8_e4m3"},
		devices: []string{"Vulkan"}, Narrowings: slices.Concat(vulkanRows, fallbackRows, sharedRows),
	},
	{
		Name: "Metal", Flags: []string{"metal"}, isGPU: true, unsupported: []string{"f8_e4m3", "nvfp4", "tq1_0"},
		devices: []string{"MTL", "Metal"}, Narrowings: slices.Concat(metalRows, fallbackRows, sharedRows),
	},
	{
		Name: "WebGPU", Flags: []string{"webgpu"}, isGPU: true, unsupported: []string{"f8_e4m3", "tq1_0", "tq2_0"},
		devices: []string{"WebGPU"}, Narrowings: slices.Concat(webGPURows, fallbackRows, sharedRows),
	},
}

// UncoveredBackends are widely used and have no rows. Reports name them, so that
// silence is not taken for a pass.
var UncoveredBackends = []string{"SYCL", "OpenCL"}

const (
	// shiftedMax is for the kernels that divide softmax's weights by 8 before
	// they sum over V: FATTN_KQ_MAX_OFFSET in the CUDA and Vulkan sources.
	shiftedMax = 8 * profile.F16Max

	flash    = "with flash attention"
	noFlash  = "without flash attention"
	noBLAS   = "unless BLAS takes it (32 tokens or more)"
	f16Cache = "with the default f16 cache"
	fallback = "on the CPU, which this matmul is left to"

	armF16           = "on CPUs with f16 arithmetic"
	tensorCores      = "on GPUs with tensor or matrix cores"
	noFP8            = "on GPUs without FP8"
	volta            = "on Volta and some AMD GPUs"
	noDP4A           = "on P100 and Vega"
	integerDots      = "on GPUs with integer dot products"
	coopMatrices     = "on GPUs with cooperative matrices"
	subgroupMatrices = "on GPUs with subgroup matrices"
	desktopGPUs      = "on AMD, Intel and NVIDIA GPUs"
)

// Environment variables.
var (
	// Cooperative matrices are f16 whatever the first of these says.
	vulkanF32  = []string{"GGML_VK_DISABLE_F16=1", "GGML_VK_DISABLE_COOPMAT=1", "GGML_VK_DISABLE_COOPMAT2=1"}
	vulkanNoQ8 = []string{"GGML_VK_DISABLE_INTEGER_DOT_PRODUCT=1"}
	cublasF32  = []string{"GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32"}
)

// coopmat2Tokens is where NVIDIA's GPUs leave Vulkan's kernels for a few tokens:
// ggml_vk_mul_mat_vec_max_cols.
const coopmat2Tokens = 5

func from(tokens int) [2]int { return [2]int{tokens, 0} }
func upTo(tokens int) [2]int { return [2]int{0, tokens} }

// Weight types.
var (
	floats = []string{"f32", "f16", "bf16", "f8_e4m3"}
	// cpuQ8 are the types that the CPU multiplies by Q8_0 or Q8_1. Q8_K has an f32 scale.
	cpuQ8 = []string{"q1_0", "q2_0", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4", "nvfp4"}
	// cudaSummed are those for which CUDA's batch kernels keep an f16 scale and sum
	// for each block of the input. For the others they keep an f32 scale.
	cudaSummed = []string{"q4_0", "q4_1", "q5_1", "q2_K", "q4_K", "q5_K", "iq1_s"}
	// withOffset are those whose integer dot product needs Q8_1's block sum.
	withOffset = []string{"q4_0", "q4_1", "q5_0", "q5_1", "q4_K", "q5_K"}
	// integerTypes have integer dot products in both Vulkan and WebGPU.
	integerTypes = slices.Concat(withOffset, []string{"q8_0", "q2_K", "q3_K", "q6_K", "mxfp4"})
)

// Ops.
var (
	mulMat             = []string{"MUL_MAT"}
	mulMatID           = []string{"MUL_MAT_ID"}
	cpuConvolutions    = []string{"CONV_2D", "CONV_3D", "CONV_TRANSPOSE_1D", "CONV_TRANSPOSE_2D"}
	vulkanConvolutions = []string{"CONV_2D", "CONV_3D", "CONV_TRANSPOSE_2D"}
)

// A site that lacks what these ask about is taken to be in the class.
var (
	perHead = &SiteClass{"for KQ, KQV and weights with a matrix for each head", func(s *profile.Site) bool {
		return attentionRole.MatchString(s.Role) || len(s.Shape) > 2
	}}
	unevenRows = &SiteClass{"for rows that are no multiple of 64 long", func(s *profile.Site) bool {
		return len(s.Shape) == 0 || s.Shape[0]%64 != 0
	}}
	bothF16 = &SiteClass{"where both sources are f16, as after im2col", func(s *profile.Site) bool {
		return s.SourceType == "" || s.SourceType == "f16"
	}}
)

// sharedRows are casts in the graph itself, which every backend performs.
var sharedRows = []Narrowing{
	{
		Kind: profile.Key, What: "key", Limit: profile.F16Max, With: f16Cache, ofCache: profile.Key,
		source: "llama-kv-cache.cpp",
	},
	{
		Kind: profile.Value, What: "value", Limit: profile.F16Max, With: f16Cache, ofCache: profile.Value,
		source: "llama-kv-cache.cpp",
	},
	{Kind: profile.Cast, What: "cast to f16", Limit: profile.F16Max, source: "ggml.c"},
}

// fallbackRows are the CPU's, for the matmuls that a GPU refuses.
var fallbackRows = []Narrowing{
	{
		Kind: profile.Input, What: "input", Limit: profile.Q8Max, weights: cpuQ8, OnCPU: true, With: fallback,
		source: "ggml-cpu.c",
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: []string{"q4_1", "q5_1"},
		OnCPU: true, With: fallback, source: "ggml-cpu.c",
	},
}

var cpuRows = []Narrowing{
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, weights: []string{"f16"}, With: noBLAS,
		until: afterSource, source: "ggml-cpu.c",
	},
	{Kind: profile.Input, What: "input", Limit: profile.Q8Max, weights: cpuQ8, With: noBLAS, source: "ggml-cpu.c"},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: []string{"q4_1", "q5_1"},
		With: noBLAS, source: "ggml-cpu.c",
	},
	{
		Kind: profile.Query, What: "query", Limit: profile.F16Max, Widths: upTo(63), With: flash, until: afterSource,
		ofCache: profile.Key, source: "ops.cpp",
	},
	{
		Kind: profile.Query, What: "query", Limit: profile.F16Max, With: noFlash + ", " + noBLAS, until: afterSource,
		ofCache: profile.Key, source: "ggml-cpu.c",
	},
	{
		Kind: profile.ValueSum, What: "sum over V", Limit: profile.F16Max, Widths: upTo(63), With: flash,
		until: afterSource, ofCache: profile.Value, source: "ops.cpp",
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, weights: []string{"f16"}, Ops: cpuConvolutions,
		until: afterSource, source: "ops.cpp",
	},
}

// armRows are sums in f16, which no node's precision prevents.
var armRows = []Narrowing{
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, weights: []string{"f16"}, Only: armF16,
		With: noBLAS, until: afterSource, source: "vec.cpp, simd-mappings.h",
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, weights: []string{"f16"}, Ops: mulMat,
		Sites: bothF16, Only: armF16, source: "llamafile/sgemm.cpp",
	},
	{
		Kind: profile.Score, What: "score", Limit: profile.F16Max, Widths: upTo(63), Only: armF16, With: flash,
		until: afterSource, ofCache: profile.Key, source: "ops.cpp, vec.cpp",
	},
	{
		Kind: profile.Score, What: "score", Limit: profile.F16Max, Only: armF16, With: noFlash + ", " + noBLAS,
		until: afterSource, ofCache: profile.Key, source: "vec.cpp",
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, weights: []string{"f16"},
		Ops: cpuConvolutions, Only: armF16, until: afterSource, source: "ops.cpp, vec.cpp",
	},
}

var cudaRows = []Narrowing{
	{Kind: profile.Input, What: "input", Limit: profile.F16Max, weights: []string{"f16"}, source: "mmvf.cu, mmf.cuh"},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, weights: []string{"iq1_m"}, unlessF32: true,
		Widths: from(9), source: "mmq.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, except: floats, unlessF32: true, Widths: from(64),
		Only: volta, source: "mmq.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, except: floats, Ops: mulMat, unlessF32: true,
		Widths: from(9), Only: noDP4A, source: "mmq.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, weights: []string{"f8_e4m3"}, unlessF32: true,
		Widths: from(9), Only: noFP8, source: "fp8.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},
	{Kind: profile.Input, What: "input", Limit: profile.Q8Max, weights: cudaSummed, source: "quantize.cu, mmq.cuh"},
	{
		Kind: profile.Input, What: "input", Limit: profile.Q8Max, except: slices.Concat(floats, cudaSummed),
		Widths: upTo(8), source: "quantize.cu, mmvq.cu",
	},

	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, weights: []string{"f16"}, unlessF32: true,
		source: "mmvf.cu, ggml-cuda.cu",
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, weights: []string{"iq1_m"}, unlessF32: true,
		Widths: from(9), source: "mmq.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, except: floats, unlessF32: true,
		Widths: from(9), Only: "on P100 and Vega, and for some types on RDNA3", source: "mmq.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, weights: []string{"f8_e4m3"}, unlessF32: true,
		Widths: from(9), Only: noFP8, source: "fp8.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},

	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, weights: []string{"iq1_m"}, unlessF32: true,
		Widths: from(9), source: "mmq.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},
	// These keep each block's scale and minimum in f16, and a minimum can be as large as a
	// weight.
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, weights: []string{"q2_K", "q4_K", "q5_K"},
		Widths: from(9), source: "mmq-load-tiles.cuh",
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: floats, unlessF32: true, Widths: from(64),
		Only: volta, source: "mmq.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: floats, Ops: mulMat, unlessF32: true,
		Widths: from(9), Only: noDP4A, source: "mmq.cu, ggml-cuda.cu",
		unlessEnv: cublasF32,
	},

	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max,
		weights: []string{"q4_0", "q4_1", "q5_1", "iq1_s"}, source: "vecdotq.cuh, mmq.cuh",
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: []string{"q5_0"}, Widths: upTo(8),
		source: "vecdotq.cuh",
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: []string{"q5_K"}, Widths: from(3),
		source: "mmq-few.cu",
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: []string{"q4_K"}, Widths: from(4),
		source: "mmq-few.cu",
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: []string{"q2_K"}, Widths: from(5),
		source: "mmvq.cu, mmq.cuh",
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: []string{"q4_K", "q5_K"},
		Widths: from(2), Only: "on GB10 and Orin", source: "mmq-few.cu, mmvq.cu",
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: []string{"q2_K"}, Widths: from(2),
		Only: "on Orin", source: "mmvq.cu",
	},

	{Kind: profile.Query, What: "query", Limit: profile.F16Max, source: "fattn-mma-f16.cuh"},
	// Each term of the scaled Q/4 times K is f16, and their sum f32. The score stands in
	// for its largest term.
	{
		Kind: profile.Score, What: "score", Limit: 4 * profile.F16Max, OverScale: true,
		Only: "on P100, V100, Vega and RDNA1", With: flash, source: "fattn-tile.cuh",
	},
	{Kind: profile.ValueSum, What: "sum over V", Limit: shiftedMax, With: flash, source: "fattn-common.cuh"},

	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, Ops: []string{"CONV_2D", "LIGHTNING_INDEXER"},
		Only: tensorCores, source: "conv2d.cu, lightning-indexer.cu",
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, weights: []string{"f16"}, Ops: []string{"CONV_3D"},
		Only: tensorCores, source: "conv3d.cu",
	},
	{
		Kind: profile.Weight, What: "kernel", Limit: profile.F16Max, Ops: []string{"CONV_2D"}, Only: tensorCores,
		source: "conv2d.cu",
	},
	// What is narrowed is x times dt, for which x stands in.
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, Ops: []string{"SSM_SCAN"}, Widths: from(129),
		Only: "on NVIDIA GPUs from Turing on", With: "in Mamba-2", source: "ssm-scan.cu",
	},
}

var vulkanRows = []Narrowing{
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, except: []string{"bf16"}, Ops: mulMat,
		Sites: perHead, Widths: from(2), source: "ggml-vulkan.cpp",
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, except: []string{"bf16"}, Widths: from(9),
		source:   "mul_mm.comp",
		earliest: coopmat2Tokens, unlessEnv: vulkanF32,
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.Q8Max,
		weights: slices.Concat(integerTypes, []string{"q2_0", "iq1_s", "iq1_m", "iq4_xs"}), Widths: upTo(8),
		Only: integerDots, source: "quantize_q8_1.comp",
		unlessEnv: vulkanNoQ8,
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, except: []string{"f32", "bf16"},
		unlessF32: true, Ops: mulMat, Sites: perHead, Widths: from(2), source: "ggml-vulkan.cpp",
		unlessEnv: vulkanF32,
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, except: []string{"f32", "bf16"},
		unlessF32: true, Widths: from(9), source: "ggml-vulkan.cpp, mul_mm.comp",
		earliest: coopmat2Tokens, unlessEnv: vulkanF32,
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: []string{"f16", "bf16"}, Ops: mulMat,
		Sites: perHead, Widths: from(2), source: "ggml-vulkan.cpp",
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: []string{"f16", "bf16"}, Widths: from(9),
		source:   "mul_mm.comp",
		earliest: coopmat2Tokens, unlessEnv: vulkanF32,
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max,
		weights: slices.Concat(withOffset, []string{"q2_0", "iq1_s"}), Only: integerDots,
		source:    "mul_mmq_funcs.glsl, mul_mat_vecq_funcs.glsl",
		unlessEnv: vulkanNoQ8,
	},

	{
		Kind: profile.Query, What: "query", Limit: profile.F16Max, Widths: from(2), With: noFlash,
		source: "ggml-vulkan.cpp",
	},
	{
		Kind: profile.Query, What: "query", Limit: profile.F16Max, OverScale: true, With: flash,
		source:    "flash_attn.comp",
		unlessEnv: vulkanF32,
	},
	{Kind: profile.Score, What: "score", Limit: profile.F16Max, unlessF32: true, source: "ggml-vulkan.cpp"},
	// The division by 8 was read in ggml 0.25.3.
	{
		Kind: profile.ValueSum, What: "sum over V", Limit: profile.F16Max, With: flash, until: ggmlVersion{0, 26},
		source:    "flash_attn.comp",
		unlessEnv: vulkanF32,
	},
	{
		Kind: profile.ValueSum, What: "sum over V", Limit: shiftedMax, With: flash, source: "flash_attn.comp",
		unlessEnv: vulkanF32,
	},

	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, Ops: vulkanConvolutions, Only: coopMatrices,
		source:    "conv2d_mm.comp, conv3d_mm.comp",
		unlessEnv: vulkanF32,
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, Ops: vulkanConvolutions, Only: coopMatrices,
		source:    "conv2d_mm.comp, conv3d_mm.comp",
		unlessEnv: vulkanF32,
	},
	{
		Kind: profile.Weight, What: "kernel", Limit: profile.F16Max, Ops: vulkanConvolutions, Only: coopMatrices,
		source:    "conv2d_mm.comp, conv3d_mm.comp",
		unlessEnv: vulkanF32,
	},
}

var metalRows = []Narrowing{
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, except: []string{"bf16"}, Ops: mulMat,
		Widths: from(17), oldWidths: from(9), source: "mul_mm.metal, ggml-metal-common.cpp",
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, except: []string{"bf16"}, Ops: mulMat,
		Sites: unevenRows, Widths: [2]int{9, 16}, source: "ggml-metal-common.cpp",
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, except: []string{"bf16"}, Ops: mulMatID,
		Widths: from(32), source: "mul_mm.metal, ggml-metal-common.cpp",
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: []string{"f16", "bf16"}, Ops: mulMat,
		Widths: from(17), oldWidths: from(9), source: "mul_mm.metal, ggml-metal-common.cpp",
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: []string{"f16", "bf16"}, Ops: mulMat,
		Sites: unevenRows, Widths: [2]int{9, 16}, source: "ggml-metal-common.cpp",
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: []string{"f16", "bf16"}, Ops: mulMatID,
		Widths: from(32), source: "mul_mm.metal, ggml-metal-common.cpp",
	},
	{Kind: profile.Query, What: "query", Limit: profile.F16Max, source: "fa_common.metal, fa_vec_common.metal"},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, Ops: []string{"CONV_2D", "LIGHTNING_INDEXER"},
		source: "conv.metal, fa_aux.metal",
	},
	{Kind: profile.Weight, What: "kernel", Limit: profile.F16Max, Ops: []string{"CONV_2D"}, source: "conv.metal"},
}

var webGPURows = []Narrowing{
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, Ops: mulMat, Widths: from(5),
		source: "mul_mat_reg_tile.wgsl",
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.F16Max, Ops: mulMatID, Widths: from(2),
		source: "mul_mat_id.wgsl",
	},
	{
		Kind: profile.Input, What: "input", Limit: profile.Q8Max,
		weights: slices.Concat(integerTypes, []string{"q1_0"}), Widths: upTo(4), Only: desktopGPUs,
		source: "quantize_q8.wgsl",
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, Ops: mulMat, Widths: from(5),
		Only: subgroupMatrices, source: "mul_mat_subgroup_matrix.wgsl",
	},
	{
		Kind: profile.Output, What: "accumulator", Limit: profile.F16Max, Ops: mulMatID, Widths: from(2),
		source: "mul_mat_id.wgsl",
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: []string{"f16"}, Ops: mulMat,
		Widths: from(5), source: "mul_mat_reg_tile.wgsl",
	},
	{
		Kind: profile.Weight, What: "weight", Limit: profile.F16Max, except: []string{"f16"}, Ops: mulMatID,
		Widths: from(2), source: "mul_mat_id.wgsl",
	},
	{
		Kind: profile.BlockSum, What: "block sum", Limit: profile.F16Max, weights: withOffset, Widths: upTo(4),
		Only: desktopGPUs, source: "quantize_q8.wgsl",
	},
	{Kind: profile.Query, What: "query", Limit: profile.F16Max, source: "flash_attn.wgsl"},
	{Kind: profile.Score, What: "score", Limit: profile.F16Max, Only: subgroupMatrices, source: "flash_attn.wgsl"},
	{
		Kind: profile.ValueSum, What: "sum over V", Limit: profile.F16Max, Only: subgroupMatrices, With: flash,
		source: "flash_attn.wgsl",
	},
}
