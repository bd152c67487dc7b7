package arrowfile

import (
	"fmt"
	"hash/crc32"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	flatbuffers "github.com/google/flatbuffers/go"
)

const (
	// checksumKey names, in a message's own metadata, the CRC-32C of the whole
	// message with blankChecksum in the checksum's place. It shows damage in
	// columns that a reader does not decompress.
	checksumKey   = "crc32c"
	blankChecksum = "00000000"

	verifyStep = 256 << 10 // bytes read at a time
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func formatChecksum(sum uint32) string { return fmt.Sprintf("%08x", sum) }

// addChecksum returns a record batch's metadata with its checksum in it. Arrow Go v17 cannot
// write a message's custom metadata. A flatbuffer's offsets point forward, so a new Message
// table can stand before Arrow Go's bytes and point to the RecordBatch among them.
func addChecksum(metadata, body []byte) (_ []byte, checksum string) {
	metadata = pad(metadata)
	original := root(metadata)
	b := flatbuffers.NewBuilder(2 * len(metadata))
	b.CreateByteVector(metadata)
	// A Builder counts from the end.
	recordBatch := flatbuffers.UOffsetT(len(metadata)) - original.child(messageHeader).Pos

	key := b.CreateString(checksumKey)
	value := b.CreateString(blankChecksum)
	b.StartObject(pairValue + 1)
	b.PrependUOffsetTSlot(pairKey, key, 0)
	b.PrependUOffsetTSlot(pairValue, value, 0)
	custom := b.CreateVectorOfTables([]flatbuffers.UOffsetT{b.EndObject()})

	b.StartObject(messageMetadata + 1)
	b.PrependInt16Slot(messageVersion, int16(original.number(messageVersion, 2)), 0)
	b.PrependByteSlot(messageHeaderTag, byte(ipc.MessageRecordBatch), 0)
	b.PrependUOffsetTSlot(messageHeader, recordBatch, 0)
	b.PrependInt64Slot(messageBodyLength, int64(len(body)), 0)
	b.PrependUOffsetTSlot(messageMetadata, custom, 0)
	b.Finish(b.EndObject())
	metadata = pad(b.FinishedBytes())

	sum := crc32.Checksum(metadata, castagnoli)
	checksum = formatChecksum(crc32.Update(sum, castagnoli, body))
	copy(root(metadata).lookup(messageMetadata, checksumKey), checksum)
	return metadata, checksum
}

// Verify checks the record batch against its checksum, if it has one.
func (d *Decoder) Verify() (err error) {
	if d.checksum == nil {
		return nil
	}
	want := string(d.checksum)
	copy(d.checksum, blankChecksum)
	sum := crc32.Checksum(d.message.Bytes, castagnoli)
	copy(d.checksum, want)
	body := d.message.body
	for done := int64(0); done < body.Length; done += verifyStep {
		d.compressed, err = readAt(d.r, d.compressed, body.Offset+done, min(verifyStep, body.Length-done))
		if err != nil {
			return err
		}
		sum = crc32.Update(sum, castagnoli, d.compressed)
	}
	if formatChecksum(sum) != want {
		return Damaged("the record batch before byte %d fails its checksum", body.Offset+body.Length)
	}
	return nil
}
