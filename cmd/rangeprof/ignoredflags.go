package main

import "strings"

// optionalValue marks a flag that newer builds give on, off or auto, and older ones nothing.
const optionalValue = -1

// ignoredFlags are the flags of llama.cpp's programs that change no activation of a prompt,
// without their dashes, each with its number of values. A command's own flag comes first.
var ignoredFlags = byValues(map[int][]string{
	0: {
		// Sampling.
		"ignore-eos bs backend-sampling penalize-nl no-penalize-nl",
		// The terminal and the log.
		`verbose-prompt display-prompt no-display-prompt perf no-perf show-timings no-show-timings sp special
		st single-turn i interactive if interactive-first mli multiline-input simple-io
		log-verbose log-disable log-jsonl no-log-jsonl log-prefix no-log-prefix log-timestamps no-log-timestamps`,
		// Loading, and what is kept between requests.
		`mlock dio direct-io ndio no-direct-io check-tensors warmup no-warmup prompt-cache-all prompt-cache-ro
		context-shift no-context-shift kvu kv-unified no-kvu no-kv-unified cache-idle-slots no-cache-idle-slots
		cache-prompt no-cache-prompt`,
		// The server. A run covers both the logits and a pooled head, so it needs no --embedding.
		`jinja embedding embeddings rerank reranking cb cont-batching nocb no-cont-batching reuse-port
		cors-credentials no-cors-credentials ui webui no-ui no-webui ui-mcp-proxy webui-mcp-proxy no-ui-mcp-proxy
		no-webui-mcp-proxy ui-mcp-proxy-allow-private-urls allow-unauthenticated-tools ag agent no-ag no-agent
		connect metrics props slots no-slots media-allow-private-urls models-autoload no-models-autoload
		skip-chat-parsing no-skip-chat-parsing spm-infill mmproj-auto no-mmproj no-mmproj-auto`,
		// A draft model.
		`spec-default spec-draft-cpu-moe cmoed cpu-moe-draft spec-draft-backend-sampling
		no-spec-draft-backend-sampling`,
	},
	1: {
		// Sampling.
		`samplers s seed sampler-seq sampling-seq temp temperature top-k top-p min-p top-nsigma top-n-sigma tfs
		xtc-probability xtc-threshold typical typical-p repeat-last-n repeat-penalty presence-penalty
		frequency-penalty dry-multiplier dry-base dry-allowed-length dry-penalty-last-n dry-sequence-breaker
		adaptive-target adaptive-decay dynatemp-range dynatemp-exp mirostat mirostat-lr mirostat-ent l logit-bias
		grammar grammar-file j json-schema jf json-schema-file reasoning-budget reasoning-budget-message`,
		// The terminal and the log.
		`r reverse-prompt ptc print-token-count log-file log-prompts-dir lv verbosity
		log-verbosity ppl-output-type save-all-logits kl-divergence-base embd-normalize embd-output-format`,
		// Threads.
		`tb threads-batch C cpu-mask Cr cpu-range cpu-strict prio poll Cb cpu-mask-batch Crb cpu-range-batch
		cpu-strict-batch prio-batch poll-batch numa`,
		// Loading, and what is kept between requests.
		`lzm lazy-mode fitc fit-ctx keep prompt-cache dt defrag-thold ctxcp ctx-checkpoints swa-checkpoints
		cms checkpoint-min-step cpent checkpoint-every-n-tokens cram cache-ram cache-reuse`,
		// The server.
		`np parallel a alias tags host port path cors-origins cors-methods cors-headers api-prefix ui-config
		webui-config ui-config-file webui-config-file tools tools-runtime mcp-servers-config mcp-servers-json
		connect-code api-key api-key-file ssl-key-file ssl-cert-file to timeout sse-ping-interval threads-http
		slot-save-path media-path models-max models-memory-margin sps slot-prompt-similarity sleep-idle-seconds
		kv-unified-per-slot reasoning-format`,
		// A draft model.
		`md model-draft spec-draft-model hfd hfrd hf-repo-draft spec-draft-hf spec-type cd ctx-size-draft
		draft draft-n draft-max draft-min draft-n-min draft-p-min draft-p-split spec-draft-n-max spec-draft-n-min
		spec-draft-p-min spec-draft-p-split spec-draft-n-ubatch spec-draft-sampling spec-synth-len spec-synth-rates
		devd device-draft spec-draft-device ngld gpu-layers-draft n-gpu-layers-draft spec-draft-ngl
		otd override-tensor-draft spec-draft-override-tensor ncmoed n-cpu-moe-draft spec-draft-n-cpu-moe
		spec-draft-ncmoe ctkd cache-type-k-draft spec-draft-type-k ctvd cache-type-v-draft spec-draft-type-v
		td threads-draft spec-draft-threads tbd threads-batch-draft spec-draft-threads-batch
		Cd cpu-mask-draft spec-draft-cpu-mask Crd cpu-range-draft spec-draft-cpu-range
		Cbd cpu-mask-batch-draft spec-draft-cpu-mask-batch cpu-strict-draft spec-draft-cpu-strict
		cpu-strict-batch-draft spec-draft-cpu-strict-batch prio-draft spec-draft-prio prio-batch-draft
		spec-draft-prio-batch poll-draft spec-draft-poll poll-batch-draft spec-draft-poll-batch`,
		// Drafts from the text so far.
		`lcs lookup-cache-static lcd lookup-cache-dynamic spec-ngram-size-n spec-ngram-size-m spec-ngram-min-hits
		spec-ngram-mod-n-min spec-ngram-mod-n-max spec-ngram-mod-n-match spec-ngram-simple-size-n
		spec-ngram-simple-size-m spec-ngram-simple-min-hits spec-ngram-map-k-size-n spec-ngram-map-k-size-m
		spec-ngram-map-k-min-hits spec-ngram-map-k4v-size-n spec-ngram-map-k4v-size-m spec-ngram-map-k4v-min-hits`,
	},
	2:             {"spec-replace"},
	optionalValue: {"co color log-colors"},
})

func byValues(groups map[int][]string) map[string]int {
	flags := map[string]int{}
	for values, lists := range groups {
		for name := range strings.FieldsSeq(strings.Join(lists, " ")) {
			flags[name] = values
		}
	}
	return flags
}
