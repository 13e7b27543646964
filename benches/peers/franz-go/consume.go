package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const recordsPerPoll = 10_000

// consume reads without a group, from the earliest offset and with CRC checks: all three are franz-go's defaults.
func consume(o options, topic string) (*meter, error) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(o.bootstrap),
		kgo.DisableClientMetrics(),
		kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxPartitionBytes(int32(o.partitionFetchBytes)),
		kgo.WithPools(new(fetchPools)),
	)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	m := startMeter()
	for m.records < o.records {
		fetches := client.PollRecords(context.Background(), int(min(recordsPerPoll, o.records-m.records)))
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		if m.records == 0 {
			m.wallStart = time.Now()
		}
		for record := range fetches.RecordsAll() {
			if o.decode && !isMessage(record.Value) {
				return nil, errors.New("a value is not a standard message")
			}
			m.count(record.Value)
			record.Recycle()
		}
	}
	m.stop()
	return m, nil
}
