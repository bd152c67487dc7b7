//go:build cgo

// Package stream carries a recording from the engine's process to the one that
// saves it.
//
// It is a series of frames: a tag, a length and a body. A crash loses no block
// but those of a batch of one token that it interrupts. Both ends are the same
// program on the same machine, so the format is private and has no version.
package stream

import (
	"time"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/profile"
)

const (
	tagUpdate = 'u' // an Update, as JSON
	tagBlock  = 'b' // a profile.Block, in its binary form

	headerSize = 5 // the tag, and the length of the body

	// maxFrame is far above the largest block: the activation of attention with
	// 128 heads, on a batch of 65536 tokens, takes 200 MB.
	maxFrame = 1 << 30
)

// An Update changes the run's facts. It has only the parts that changed.
type Update struct {
	Setup    *Setup           `json:",omitempty"`
	Progress *Progress        `json:",omitempty"`
	Coverage *hook.Coverage   `json:",omitempty"`
	Control  *profile.Control `json:",omitempty"`
	Unused   []string         `json:",omitempty"`
	// Last ends the stream.
	Last bool `json:",omitempty"`
}

// Setup is what is known once the model is loaded.
type Setup struct {
	Settings     profile.Settings
	Devices      []profile.Device
	PromptTokens []int
	ChatHashes   []string
	Slices       []profile.Slice
	Projector    string   // its fingerprint
	Fingerprints []string // the model's, then each adapter's
	Shards       []profile.Shard
	LoadSeconds  float64
	Started      time.Time
}

// Progress says how far the run has come.
type Progress struct {
	Tokens, TokensPlanned     int64
	ChunksDone, ChunksPlanned int
	Seconds                   float64
}

func (u Update) apply(run *profile.Run) {
	if u.Setup != nil {
		u.Setup.apply(run)
	}
	if p := u.Progress; p != nil {
		run.Tokens = p.Tokens
		run.TokensPlanned = p.TokensPlanned
		run.Seconds = p.Seconds
		run.ChunksDone = p.ChunksDone
		run.ChunksPlanned = p.ChunksPlanned
	}
	if u.Coverage != nil {
		u.Coverage.Apply(run)
	}
	if u.Last {
		run.Control = u.Control
		run.Unused = u.Unused
	}
}

func (s Setup) apply(run *profile.Run) {
	s.Settings.Flags = run.Settings.Flags
	run.Settings = s.Settings
	run.Engine.Devices = s.Devices
	run.LoadSeconds = s.LoadSeconds
	run.Started = s.Started
	run.Prompts = profile.Tokenized(run.Prompts, s.PromptTokens, s.ChatHashes)
	run.Shards = s.Shards
	run.Slices = s.Slices
	run.Model.Projector = s.Projector
	if len(s.Fingerprints) > 0 {
		run.Model.Fingerprint = s.Fingerprints[0]
		run.Model.Adapters = s.Fingerprints[1:]
	}
}
