// Package arrowfile stores a profile's rows as an Arrow IPC file, and reads single columns back.
//
// Arrow Go writes the schema, the dictionaries and the record batches. This package adds what
// it has no option for: a checksum in each record batch's metadata, and a file whose record
// batches were compressed earlier. The reader is this package's own; [Decoder] says why.
//
// Every column is a []int32, on a little-endian host: see [Type]. Slot numbers and enum values
// are those of the Arrow format's File.fbs, Message.fbs and Schema.fbs.
package arrowfile
