package profile

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Shard is one of the shares into which a corpus is split. Each is a run of
// consecutive chunks, so the shards in order are the rows of a single run.
type Shard struct {
	Index int `json:"index"` // from 1
	Of    int `json:"of"`
	// First and Last are the shard's own chunks, and Chunks is how many it has.
	First  ChunkID `json:"first"`
	Last   ChunkID `json:"last"`
	Chunks int     `json:"chunks"`
	// Plan is a SHA-256 over the place and length of every chunk of the corpus, and which share batches.
	Plan string `json:"plan"`
}

// A ChunkID names a chunk of a run.
type ChunkID struct {
	Prompt int32 `json:"prompt"`
	Chunk  int32 `json:"chunk"` // counted within the prompt
}

func (c ChunkID) compare(o ChunkID) int {
	return cmp.Or(cmp.Compare(c.Prompt, o.Prompt), cmp.Compare(c.Chunk, o.Chunk))
}

func (c ChunkID) isIn(s Shard) bool { return s.Has(c) }

// Has reports whether a chunk is among the shard's.
func (s Shard) Has(c ChunkID) bool { return c.compare(s.First) >= 0 && c.compare(s.Last) <= 0 }

func (b *Block) chunkID() ChunkID { return ChunkID{b.Prompt, b.Chunk} }

// A PlannedChunk is a chunk with the number of tokens that are due in it.
type PlannedChunk struct {
	ChunkID
	Tokens int
}

// A PlannedPack is chunks that share batches, and so go to one shard.
type PlannedPack []PlannedChunk

func (p PlannedPack) tokens() (tokens int64) {
	for _, c := range p {
		tokens += int64(c.Tokens)
	}
	return tokens
}

// ParseShard reads I/N. [Shard.Take] fills in the rest.
func ParseShard(text string) (Shard, error) {
	indexText, ofText, _ := strings.Cut(text, "/")
	index, indexErr := strconv.Atoi(strings.TrimSpace(indexText))
	of, ofErr := strconv.Atoi(strings.TrimSpace(ofText))
	if indexErr != nil || ofErr != nil || index < 1 || index > of {
		return Shard{}, errors.New("a shard is I/N, with I from 1 to N, such as 2/8")
	}
	return Shard{Index: index, Of: of}, nil
}

// String returns I/N.
func (s Shard) String() string { return fmt.Sprintf("%d/%d", s.Index, s.Of) }

// Take picks the shard's share of a run's packs, and notes it in s. The shares have about equal numbers
// of tokens. They are whole packs, unless there are fewer of those than shards.
func (s *Shard) Take(corpus []PlannedPack) error {
	chunks := slices.Concat(corpus...)
	if s.Of > len(chunks) {
		return fmt.Errorf("%d shards need as many chunks, and the prompts make %d; use fewer shards, or a smaller -c",
			s.Of, len(chunks))
	}
	plan := sha256.New()
	var total, taken int64
	for _, p := range corpus {
		for _, c := range p {
			fmt.Fprintln(plan, c.Prompt, c.Chunk, c.Tokens)
		}
		if len(p) > 1 {
			fmt.Fprintln(plan, len(p))
		}
		total += p.tokens()
	}
	if s.Of > len(corpus) {
		corpus = slices.Collect(slices.Chunk(chunks, 1))
	}
	from, to := 0, 0
	for index := 1; index <= s.Index; index++ {
		// A pack goes to the shard that its middle falls in, as far as that
		// leaves no shard empty.
		end := total * int64(index) / int64(s.Of)
		limit := len(corpus) - (s.Of - index)
		from = to
		for ; to < limit; to++ {
			middle := taken + corpus[to].tokens()/2
			if to > from && middle > end {
				break
			}
			taken += corpus[to].tokens()
		}
	}
	own := slices.Concat(corpus[from:to]...)
	s.First = own[0].ChunkID
	s.Last = own[len(own)-1].ChunkID
	s.Chunks = len(own)
	s.Plan = fmt.Sprintf("%x", plan.Sum(nil))
	return nil
}

// LacksOnlyShards reports whether the run is a shard that did its whole share.
func (r *Run) LacksOnlyShards() bool {
	return len(r.missingShards()) > 0 && slices.Equal(r.Shortfalls(Input), r.missingShards())
}

// missingShards says which shards the run lacks, if it is only some of them.
func (r *Run) missingShards() (reasons []string) {
	const maxNamed = 8
	if len(r.Shards) == 0 || len(r.Shards) == 1 && r.Shards[0].Of == 1 {
		return nil
	}
	of := r.Shards[0].Of
	has := map[int]bool{}
	for _, s := range r.Shards {
		has[s.Index] = true
	}
	var missing []string
	for index := 1; index <= of && len(missing) <= maxNamed; index++ {
		if !has[index] {
			missing = append(missing, strconv.Itoa(index))
		}
	}
	if len(missing) > maxNamed {
		missing[maxNamed] = "…"
	}
	lacks := strings.Join(missing, ", ")
	return []string{fmt.Sprintf("it has %d of %d shards, and lacks %s", len(r.Shards), of, lacks)}
}
