package profile

import (
	"encoding/json"
	"reflect"
	"testing"
)

// The files in testdata were saved by format 1, with every field and kind. They
// stand for users' own, so a test that fails here is never mended by changing them.

func TestAFormat1ProfileOpens(t *testing.T) {
	const path = "testdata/format-1.arrow"
	run, rows, err := scanRows(t, path)
	ok(t, err)
	if !reflect.DeepEqual(rows, arrowRows(t, path)) {
		t.Error("Scan and Arrow Go's reader give different rows")
	}
	kinds := []Kind{"input", "output", "block_sum", "query", "key", "value", "score", "value_sum", "norm_input"}
	for _, kind := range kinds {
		if run.Sites[0].Columns[kind] == 0 {
			t.Errorf("it has no %s", kind)
		}
	}
	var saved, read any
	ok(t, json.Unmarshal([]byte(takeApart(path).facts), &saved))
	ok(t, json.Unmarshal(must(json.Marshal(run)), &read))
	wantKept(t, "metadata", saved, read)
}

// wantKept allows what was read to have more keys than what was saved.
func wantKept(t *testing.T, at string, saved, read any) {
	switch saved := saved.(type) {
	case map[string]any:
		object, _ := read.(map[string]any)
		for key, value := range saved {
			wantKept(t, at+"."+key, value, object[key])
		}
	case []any:
		list, _ := read.([]any)
		list = append(list, make([]any, len(saved))...)
		for i, value := range saved {
			wantKept(t, at+"[]", value, list[i])
		}
	default:
		if saved != read {
			t.Errorf("%s was saved as %v, and is read as %v", at, saved, read)
		}
	}
}
