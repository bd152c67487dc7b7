package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const variablePrefix = "LLAMA_ARG_"

// variableFlags has the flag of each of llama.cpp's variables that is not named after it.
var variableFlags = map[string]string{
	"BATCH": "batch-size", "UBATCH": "ubatch-size", "N_PARALLEL": "parallel", "ROPE_SCALING_TYPE": "rope-scaling",
	"SHARD": "ple", "THINK": "reasoning-format", "THINK_BUDGET": "reasoning-budget",
	"THINK_BUDGET_MESSAGE": "reasoning-budget-message", "STATIC_PATH": "path", "ENDPOINT_METRICS": "metrics",
	"ENDPOINT_PROPS": "props", "ENDPOINT_SLOTS": "slots", "CHECKPOINT_MIN_SPACING_NT": "checkpoint-min-step",
	"CHECKPOINT_EVERY_NT": "checkpoint-every-n-tokens", "SPEC_DRAFT_CACHE_TYPE_K": "spec-draft-type-k",
	"SPEC_DRAFT_CACHE_TYPE_V": "spec-draft-type-v", "SPEC_DRAFT_HF_REPO": "spec-draft-hf", "HFD_REPO": "hf-repo-draft",
}

// variableTaken has the flags that llama.cpp reads from variables and that are not ignored.
// A command that lacks one refuses its variable.
var variableTaken = strings.Fields(`model hf-repo hf-file offline rpc device n-gpu-layers fit fit-target tensor-split
	ctx-size batch-size ubatch-size threads n-predict flash-attn cache-type-k cache-type-v override-tensor cpu-moe
	n-cpu-moe n-cpu-ffn split-mode main-gpu kv-offload no-kv-offload repack no-repack mmap no-mmap load-mode pooling
	swa-full rope-scaling rope-scale rope-freq-base rope-freq-scale yarn-orig-ctx yarn-ext-factor yarn-attn-factor
	yarn-beta-fast yarn-beta-slow jinja no-jinja chat-template chat-template-file chat-template-kwargs reasoning
	reasoning-format reasoning-effort reasoning-budget reasoning-preserve no-reasoning-preserve prefill-assistant
	no-prefill-assistant mmproj mmproj-offload no-mmproj-offload mmproj-auto no-mmproj-auto image-min-tokens
	image-max-tokens parallel`)

// fromEnvironment returns the flags that llama.cpp's variables stand for, and the variables that
// gave them. As in llama.cpp, a flag on the command line overrides its variable.
func (l *pastedLine) fromEnvironment(environment []string) (args, taken []string, err error) {
	for _, setting := range slices.Sorted(slices.Values(environment)) {
		variable, value, _ := strings.Cut(setting, "=")
		if !strings.HasPrefix(variable, variablePrefix) || value == "" {
			continue
		}
		name, words := l.variableFlag(flagOfVariable(strings.TrimPrefix(variable, variablePrefix)), value)
		flag := findFlag(l.cmd, name)
		_, isIgnored := ignoredFlags[name]
		switch {
		case name == "":
		case flag == nil && isIgnored:
			l.ignored = append(l.ignored, variable)
		case flag == nil || !slices.Contains(variableTaken, name):
			return nil, nil, fmt.Errorf("%s is set, and rangeprof cannot do what it asks; unset it, or %s",
				variable, useAttach)
		case !l.overrides(flag.Names()[0]):
			args = slices.Concat(args, []string{spell(name)}, words)
			taken = append(taken, variable)
		}
	}
	return args, taken, nil
}

func flagOfVariable(variable string) string {
	positive, isNegative := strings.CutPrefix(variable, "NO_")
	name := cmp.Or(variableFlags[positive], strings.ToLower(strings.ReplaceAll(positive, "_", "-")))
	if isNegative {
		return "no-" + name
	}
	return name
}

// variableFlag returns the flag that a variable asks for with this value, and the flag's
// value if it has one. The name is empty if the variable asks for the default.
func (l *pastedLine) variableFlag(name, value string) (flag string, words []string) {
	positive, isNegative := strings.CutPrefix(name, "no-")
	switch {
	case takesValue(l.cmd, name), ignoredFlags[name] > 0:
		return name, []string{value}
	case isNegative && slices.Contains(variableTaken, positive): // for llama.cpp it is enough that this is set
		return name, nil
	case onOrOff(value) == "off" && slices.Contains(variableTaken, "no-"+name):
		return "no-" + name, nil
	case onOrOff(value) == "off", opposites[name] != "":
		return "", nil
	}
	return name, nil
}

// overrides reports whether the command line leaves nothing for a flag's variable to say.
func (l *pastedLine) overrides(flag string) bool {
	switch flag {
	case "m", "hf":
		return l.hasModel
	case "hff":
		return l.given[flag] || l.hasModel && !l.given["hf"]
	case "ot", "ncmoe", "ncffn", "chat-template-kwargs": // these add up
		return false
	}
	return l.given[flag]
}
