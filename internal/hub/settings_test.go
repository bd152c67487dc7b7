package hub

import "testing"

func TestFileOverridesTheQuant(t *testing.T) {
	const first, second = "big/m-Q6_K-00001-of-00002.gguf", "big/m-Q6_K-00002-of-00002.gguf"
	h := serve(t, "m-Q4_K_M.gguf", "mmproj-F16.gguf", first, second)
	wantModel(t, "o/m", Options{}, "m-Q4_K_M.gguf")
	wantError(t, "o/m", Options{File: "mmproj-F16.gguf", Offline: true}, "--offline")
	wantModel(t, "o/m:Q4_K_M", Options{File: "mmproj-F16.gguf"}, "mmproj-F16.gguf")
	wantModel(t, "o/m", Options{File: second}, first)
	wantError(t, "o/m", Options{File: "typo.gguf"},
		`no file "typo.gguf"; it has "m-Q4_K_M.gguf", "mmproj-F16.gguf", "`+first+`"`)

	h.server.Close()
	wantModel(t, "o/m", Options{File: first}, first)
}

func TestTokenOption(t *testing.T) {
	serve(t, "m-Q8_0.gguf").gated = true
	t.Setenv("HF_TOKEN", "hf_another")
	wantError(t, "o/m", Options{}, "gated")
	wantModel(t, "o/m", Options{Token: token}, "m-Q8_0.gguf")
}

func TestSavedToken(t *testing.T) {
	for _, c := range []struct{ variable, value, file string }{
		{"HF_HOME", "", "/.cache/huggingface/token"},
		{"HF_HOME", "~/hf", "/hf/token"},
		{"HF_TOKEN_PATH", "$HOME/secret", "/secret"},
	} {
		h := serve(t, "m-Q8_0.gguf")
		h.gated = true
		t.Setenv("LLAMA_CACHE", t.TempDir())
		t.Setenv(c.variable, c.value)
		write(t, h.home+c.file, token+"\r\n")
		wantError(t, "o/typo", Options{}, "`hf auth login`")

		t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes")
		wantError(t, "o/m", Options{}, "is gated")
		t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")
		wantModel(t, "o/m", Options{}, "m-Q8_0.gguf")
	}
}

func TestSavedTokenDoesNotGoToAnotherService(t *testing.T) {
	other := serve(t, "m-Q8_0.gguf")
	other.gated = true
	h := serve(t, "README.md")
	write(t, h.home+"/.cache/huggingface/token", token)
	t.Setenv("MODEL_ENDPOINT", other.server.URL)
	wantError(t, "o/m", Options{}, "is gated")
}

func TestHubOffline(t *testing.T) {
	h := serve(t, "m-Q2_K.gguf", "m-Q8_0.gguf")
	t.Setenv("HF_HUB_OFFLINE", "0")
	wantModel(t, "o/m:Q2_K", Options{}, "m-Q2_K.gguf")
	h.requests.Store(0)
	t.Setenv("HF_HUB_OFFLINE", "true")
	wantModel(t, "o/m", Options{}, "m-Q2_K.gguf")
	wantError(t, "o/m:Q8_0", Options{}, "HF_HUB_OFFLINE forbids")
	if h.requests.Load() != 0 {
		t.Errorf("%d requests, want none", h.requests.Load())
	}
}
