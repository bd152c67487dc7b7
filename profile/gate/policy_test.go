package gate

import (
	"strings"
	"testing"

	"github.com/rangeprof/rangeprof/profile"
)

func TestAnOverrideMustHaveAnEffect(t *testing.T) {
	run := testRun(4)
	run.Sites[3].Precision = "f32"
	run.Sites = append(run.Sites, profile.Site{Name: "blk.1.kqv", Role: "kqv", Layer: 1})
	for i := range run.Sites {
		run.Sites[i].Columns = map[profile.Kind]int64{profile.Input: 1, profile.Output: 1}
	}
	const shadowed, ungated, noEdge = "later overrides replace", "not narrowed there", "held to a lower edge"
	for _, c := range []struct{ top, overrides, want string }{
		{"", "{role='ffn_down', prescale=0.25}, {role='ffn_*', prescale=1}", shadowed},
		{"", "{role='ffn_*', prescale=1}, {role='ffn_down', prescale=0.25}", ""},
		{"", "{role='ffn_*', margin.top=2}, {site='blk.0.*', margin.top=3}, {site='blk.1.*', margin.top=4}", shadowed},
		{"", "{role='ffn_*', margin.top=2}, {site='blk.0.*', margin.top=3}", ""},
		{"", "{role='*', dtype='bf16', margin.top=2}, {role='*', window=[1,2]}, {role='*', margin.top=3}", shadowed},
		{"", "{role='*', dtype='bf16', margin.top=2}, {role='*', window=[1,2]}", ""},
		{"", "{role='*', window=[1,2]}, {role='*', prescale=1}", shadowed},
		{"", "{role='*', dtype='bf16'}, {role='*', prescale=0.25}", ""},
		{"", "{role='*', below.share=0.1}, {role='*', below.share=0.2}", shadowed},
		{"", "{role='*', below.share=0.1}, {role='*', below.nmse=0.2}", ""},
		{"kinds=['output']", "{role='*', margin.top=2}, {kind='output', margin.top=3}", ""},
		{"", "{role='kqv', below.share=0.1}", noEdge},
		{"", "{role='kqv', prescale=0.25, margin.bottom=2}", noEdge},
		{"", "{role='*', margin.bottom=2}", ""},
		{"window=[0,9]", "{role='*', margin.bottom=2}", noEdge},
		{"backend='cpu'", "{role='ffn_down', margin.top=2}", ungated},
		{"backend='cpu'", "{role='ffn_down', prescale=1}", ""},
		{"backend='vulkan'", "{site='blk.1.ffn_down', kind='output', prescale=0.25}", ungated},
		{"backend='vulkan'", "{site='blk.0.ffn_down', kind='output', prescale=0.25}", ""},
		{"", "{role='ffn_dwon', prescale=1}", "matches no site"},
		// As prescale writes them: one for each role, even where that is plain f16.
		{"", "{role='ffn_up', prescale='2^0'}, {role='kqv', prescale='2^0', margin.top=2}", ""},
	} {
		policy := must(parsePolicy(t, "format = 1\n"+c.top+"\noverride = ["+c.overrides+"]"))
		err := policy.checkOverrides(&run)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s: got %v, want %q", c.top, c.overrides, err, c.want)
		}
	}
}

func TestAPolicyPinsAModelAndItsAdapters(t *testing.T) {
	whole := func(digit string) string { return strings.Repeat(digit, 64) }
	of := func(model string, adapters ...string) func(*profile.Run) {
		return func(r *profile.Run) { r.Model = profile.Model{Fingerprint: model, Adapters: adapters} }
	}
	unknownAdapter := func(r *profile.Run) {
		r.Model.Fingerprint = whole("a")
		r.Sites[0].Role = "ffn_up.lora_a"
	}
	twoModels := func(r *profile.Run) {
		r.Model.Fingerprint = whole("a")
		r.Program = &profile.Program{Models: []string{"draft.gguf"}}
	}
	const pin, adapters = "model.fingerprint = 'aaaaaaaaaaaa'\n", "model.adapters = ['cccccccccccc', 'BBBBBBBBBBBBB']"
	b := inputs(1, 1)
	for _, c := range []gateCase{
		{pin, b, of(whole("a")), profile.Pass},
		{pin, b, of(whole("b")), profile.Fail},
		{"model.fingerprint = ['bbbbbbbbbbbb', 'AAAAAAAAAAAA']", b, of(whole("a")), profile.Pass},
		{"model.fingerprint = '" + whole("a") + "'", b, of(whole("a")[1:] + "b"), profile.Fail},
		{pin, b, of(whole("a")[:32]), profile.Unjudged},
		{pin, b, of(""), profile.Unjudged},
		{pin, b, twoModels, profile.Unjudged},
		{pin, b, of(whole("a"), whole("b")), profile.Fail},
		{pin, b, unknownAdapter, profile.Fail},
		{pin + adapters, b, of(whole("a"), whole("b"), whole("c")), profile.Pass},
		{pin + adapters, b, of(whole("a"), whole("b"), whole("b")), profile.Fail},
		{pin + adapters, b, of(whole("a"), whole("b")), profile.Fail},
		{pin + adapters, b, unknownAdapter, profile.Unjudged},
		{"model.adapters = 'bbbbbbbbbbbb'", b, of(whole("d"), whole("b")), profile.Pass},
		{"model.adapters = []", b, of(whole("d"), whole("b")), profile.Fail},
		{"model.adapters = []", b, of(whole("d")), profile.Pass},
		{"", b, of("", whole("b")), profile.Pass},
	} {
		c.check(t)
	}
}

func TestNothingInAPolicyIsDropped(t *testing.T) {
	for text, want := range map[string]string{
		"prescale = 1\nPrescale = '2^-6'":                    "Prescale and prescale are one key",
		"[margin]\ntop = 4\nTOP = 1":                         "margin.TOP and margin.top",
		"margin.top = 4\nMargin.top = 1":                     "Margin and margin",
		"[[override]]\nrole = 'a'\nRole = 'b'\nprescale = 1": "override[1].Role and override[1].role",
		"override = [{op='a', dtype='f16'}]\n[[Override]]":   "Override and override",
		"backend = ''":      "backend is empty",
		"engine.build = ''": "engine.build is empty",
		"[[override]]\nrole = ''\nop = 'MUL_MAT'\nprescale=1": "override[1].role is empty",
		"model.fingerprint = ''":                              "model.fingerprint is empty",
		"model.fingerprint = []":                              "model.fingerprint is empty",
		"model.fingerprint = 'abcdef01234'":                   "12 to 64 hex digits",
		"model.adapters = ['my-adapter.gguf']":                "12 to 64 hex digits",
	} {
		if _, err := parsePolicy(t, "format = 1\n"+text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
	p, err := parsePolicy(t, "Format = 1\nPrescale = '2^-6'")
	if err != nil || p.InputWindow() != profile.Prescaled(-6) {
		t.Errorf("keys in another case gave %+v and %v", p, err)
	}
}
