package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The variables and files here are those of huggingface_hub's constants.py and utils/_auth.py.

// hubEndpoint gives the address that Hugging Face's own tools use, and log in to.
func hubEndpoint() string { return cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co/") }

// offlineSetting names what forbids a download, or gives "".
func offlineSetting(o Options) string {
	if o.Offline {
		return "--offline"
	}
	variable := "HF_HUB_OFFLINE"
	if os.Getenv(variable) == "" {
		variable = "TRANSFORMERS_OFFLINE"
	}
	if isOn(variable) {
		return variable
	}
	return ""
}

func isOn(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

// findToken gives the token to send, if any, and what a message calls it.
func findToken(o Options) (token, name string) {
	if o.Token != "" {
		return o.Token, "the token of -hft or HF_TOKEN"
	}
	if token := os.Getenv("HF_TOKEN"); token != "" {
		return token, "HF_TOKEN"
	}
	// llama.cpp does not read what follows, so it is not meant for another service that MODEL_ENDPOINT names.
	other := strings.TrimSuffix(os.Getenv("MODEL_ENDPOINT"), "/")
	if other != "" && other != strings.TrimSuffix(hubEndpoint(), "/") || isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return "", ""
	}
	if token := os.Getenv("HUGGING_FACE_HUB_TOKEN"); token != "" {
		return token, "HUGGING_FACE_HUB_TOKEN"
	}
	saved, _ := os.ReadFile(savedTokenPath()) // no file, no token
	if token := strings.TrimSpace(string(saved)); token != "" {
		return token, "the token that `hf auth login` saved"
	}
	return "", ""
}

func savedTokenPath() string {
	caches := cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache")
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(caches, "huggingface"))
	path := cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path = "$HOME/" + rest
	}
	return os.ExpandEnv(path)
}
