package render

import "testing"

func TestACellIsANumberOrTextButNoFormula(t *testing.T) {
	got, err := encodeCSV([][]string{{"-1.5e-09", "-1+1", "-Inf", "=A1", "a;@b", "\x1b"}})
	if want := `-1.5e-09,'-1+1,'-Inf,'=A1,a;'@b,\x1b` + "\n"; err != nil || string(got) != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}
