package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// At an unlimited rate, reading the clock for every record would cost CPU.
	sampleEvery  = 1024
	longestSleep = time.Millisecond
)

func produce(o options, keys, values [][]byte, topic string) (*meter, error) {
	client, err := newProducer(o)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	m := startMeter()
	ctx := context.Background()
	if err := connect(ctx, client, topic); err != nil {
		return nil, err
	}

	records := sync.Pool{New: func() any { return new(kgo.Record) }}
	// The client calls promises one at a time.
	untimed := func(record *kgo.Record, err error) {
		if err != nil {
			fail(fmt.Errorf("%s: %w", topic, err))
		}
		m.count(record.Value)
		records.Put(record)
		if m.records == o.records {
			m.stop()
		}
	}
	timed := func(from time.Time) func(*kgo.Record, error) {
		return func(record *kgo.Record, err error) {
			m.latencies = append(m.latencies, time.Since(from))
			untimed(record, err)
		}
	}

	start := time.Now()
	m.wallStart = start
	now := start
	var nextKey, nextValue int
	for index := range o.records {
		promise := untimed
		if o.throughput > 0 {
			due := start.Add(time.Duration(index) * time.Second / time.Duration(o.throughput))
			now = sleepUntil(due)
			// The first fifth is warm-up.
			if index >= o.records/5 {
				promise = timed(due)
			}
		} else if index%sampleEvery == 0 {
			now = time.Now()
			promise = timed(now)
		}
		record := records.Get().(*kgo.Record)
		// Given a timestamp, the client does not read the clock.
		*record = kgo.Record{Topic: topic, Key: keys[nextKey], Value: values[nextValue], Timestamp: now}
		client.Produce(ctx, record, promise)
		if nextKey++; nextKey == len(keys) {
			nextKey = 0
		}
		if nextValue++; nextValue == len(values) {
			nextValue = 0
		}
	}
	<-m.stopped
	return m, nil
}

// newProducer makes a client that is idempotent, has five requests in flight, hashes keys with murmur2 and is sticky
// without them: all are franz-go's defaults.
func newProducer(o options) (*kgo.Client, error) {
	var compression kgo.Opt
	switch o.compression {
	case "lz4":
		compression = kgo.WithCompressor(newCompressor())
	case "none":
		compression = kgo.ProducerBatchCompression(kgo.NoCompression())
	default:
		return nil, fmt.Errorf("unknown compression %q", o.compression)
	}
	settings := []kgo.Opt{
		kgo.SeedBrokers(o.bootstrap),
		kgo.DisableClientMetrics(),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchMaxBytes(64 << 10),
		kgo.ProducerLinger(5 * time.Millisecond),
		kgo.MaxBufferedBytes(128 << 20),
		compression,
	}
	if o.queueRecords > 0 {
		settings = append(settings, kgo.MaxBufferedRecords(o.queueRecords))
	}
	if o.ca != "" {
		config, err := trusting(o.ca)
		if err != nil {
			return nil, err
		}
		settings = append(settings, kgo.DialTLSConfig(config))
	}
	return kgo.NewClient(settings...)
}

func trusting(ca string) (*tls.Config, error) {
	pem, err := os.ReadFile(ca)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no certificate", ca)
	}
	// TLS records of the full size from the start make for fewer writes.
	return &tls.Config{RootCAs: roots, DynamicRecordSizingDisabled: true}, nil
}

// connect does what the first record would otherwise wait for.
func connect(ctx context.Context, client *kgo.Client, topic string) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	if _, err := request.RequestWith(ctx, client); err != nil {
		return err
	}
	if _, _, err := client.ProducerID(ctx); err != nil {
		return err
	}
	return client.EnsureProduceConnectionIsOpen(ctx)
}

func sleepUntil(due time.Time) time.Time {
	for {
		now := time.Now()
		if !now.Before(due) {
			return now
		}
		time.Sleep(min(due.Sub(now), longestSleep))
	}
}
