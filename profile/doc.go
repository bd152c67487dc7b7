// Package profile holds what rangeprof measured: for each column of each site,
// its largest magnitude.
//
// A run hands Blocks to a [Writer], which seals them into one Arrow file.
// [Open] reads that file, or the spool that a killed run left. [Profile.Scan]
// gives the Blocks back, [Profile.Measure] gives their distributions and
// extremes, and [Ranges.Judge] holds those to a [Window]. Package gate holds
// a whole run to a policy, and says where a backend would break.
//
// The package has decided these things for its callers. A file whose rows do
// not match its own counts is refused. Percentiles are exact, by nearest rank,
// over the columns that have a finite value other than zero. Sites that read
// the same activation are counted once. A window's edges are inside it. A
// profile that lacks columns can fail a gate, but cannot pass one.
package profile
