//go:build cgo && unix

package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/testenv"
)

// understood returns the model and the options that a command line gives, in short.
func understood(ctx context.Context, line string) (summary string, err error) {
	words := strings.Fields(line)
	var environment []string
	for strings.HasPrefix(words[0], variablePrefix) {
		environment = append(environment, words[0])
		words = words[1:]
	}
	root := rootCommand()
	root.Action = func(_ context.Context, cmd *cli.Command) error {
		o, err := parseEngineFlags(cmd)
		if err != nil {
			return err
		}
		model, err := modelArgument(cmd)
		flags := slices.Concat(o.FurtherFlags()...)
		summary = fmt.Sprintf("%s c=%d n=%d fa=%s fit=%t %s",
			model, o.Context, o.Generate, o.Flash, o.Fit != nil, flags)
		return err
	}
	args, _, err := translatePasted(root, commandFirst(root, append([]string{"rangeprof"}, words...)), environment)
	if err != nil {
		return "", err
	}
	err = root.Run(ctx, args)
	return summary, err
}

func TestPastedLinesMeanWhatTheyDoToLlamaCpp(t *testing.T) {
	for line, want := range map[string]string{
		"m.gguf":                         "m.gguf c=0 n=0 fa= fit=true []",
		"-fa m.gguf -c 0 -n -2 -ngl all": "m.gguf c=-1 n=-1 fa=on fit=false []",
		"llama serve -m m --ctx_size=8 -fa -1 --fit off": "m c=8 n=0 fa=auto fit=false",
		"llama-cli -m m":                                           "m c=-1",
		"llama-perplexity -m m -fa":                                "m c=512 n=0 fa=on",
		"llama-perplexity -m m -c 64":                              "m c=64",
		"--alias report --color off --spec-replace a b -m m":       "m c=0",
		"m -p --temp -ncmoe 2 -ot a[0-3]=CPU,b=RPC0[host:1] -cmoe": "[-ncmoe 2 -ot a[0-3]=CPU -ot b=RPC0 --cpu-moe]",
		"m --no-mmap --mmap -lm mmap -sm none -mg 1":               "[-sm none -mg 1]",
		"m --rope-scale 4 --yarn-ext-factor 0 --yarn-beta-fast -1": "[--rope-freq-scale 0.25 --yarn-ext-factor 0]",
		`m --override-kv a=int:1,"b=str:x,y",a=int:2`:              `[--override-kv a=int:1 --override-kv "b=str:x,y"]`,

		"LLAMA_ARG_MODEL=e LLAMA_ARG_CTX_SIZE=8 LLAMA_ARG_FLASH_ATTN=1 -c 16": "e c=16 n=0 fa=on",
		"LLAMA_ARG_HF_REPO=e LLAMA_ARG_HF_FILE=f LLAMA_ARG_PORT=0 m":          "m c=0",
		"LLAMA_ARG_OVERRIDE_TENSOR=a=CPU LLAMA_ARG_CPU_MOE=0 m -ot b=CPU":     "[-ot a=CPU -ot b=CPU]",
		"LLAMA_ARG_KV_OFFLOAD=false LLAMA_ARG_NO_MMAP=1 LLAMA_ARG_REPACK=1 m": "[--no-mmap -nkvo]",
		"LLAMA_ARG_NO_KV_OFFLOAD=1 m -kvo":                                    "[]",

		"-o a.arrow llama-perplexity -m m": "m c=512",
		"./llama-bench -m m":               "llama-bench cannot be pasted",
		"HF_TOKEN=key llama-cli -m m":      "put HF_TOKEN=... before rangeprof",
		"llama-cli -m m --in-suffix A:":    "rangeprof attach",

		"LLAMA_ARG_SHARD=1/2 m":   "LLAMA_ARG_SHARD is set",
		"LLAMA_ARG_NO_HOST=1 m":   "LLAMA_ARG_NO_HOST is set",
		"m --attention causal":    "rangeprof attach",
		"m --temp":                "--temp needs a value",
		"m -ot exps":              "give PATTERN=TYPE",
		"m --override-kv a=int:x": "give KEY=TYPE:VALUE",
		"m --rope-freq-base nan":  "give a number above 0",
		"m --lora-scaled a.gguf":  "give FILE:SCALE",
		"m -hff a.gguf":           "name that with -hf",
	} {
		got, err := understood(t.Context(), line)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

// A wrong number would take a value for the model, or swallow the next flag.
func TestIgnoredFlagsHaveAsManyValuesAsInLlamaServer(t *testing.T) {
	help, err := exec.Command(testenv.Program(t, testenv.Pinned, "llama-server"), "--help").Output()
	if err != nil {
		t.Fatal(err)
	}
	entry := regexp.MustCompile(`(?m)^((?:--?\w[\w.-]*, +)*--?\w[\w.-]*)( \S)?`)
	checked := 0
	for _, m := range entry.FindAllStringSubmatch(string(help), -1) {
		for _, name := range splitList[string](m[1]) {
			values, isIgnored := ignoredFlags[strings.TrimLeft(name, "-")]
			if !isIgnored {
				continue
			}
			checked++
			if hasValue := m[2] != ""; hasValue != (values != 0) {
				t.Errorf("%s has %d values, and the help has %q", name, values, m[0])
			}
		}
	}
	if checked < 200 {
		t.Errorf("the help has only %d of the flags", checked)
	}
}
