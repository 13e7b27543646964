// Command franz-go runs franz-go on the same work as oms-engine. Each line of standard input names a topic, and is
// answered by one line of JSON after one round on it with a fresh client.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
)

const usage = `usage:
  franz-go produce -b ADDR --num-records N --payloads FILE [--throughput R] [--compression lz4|none]
                   [--partitions N] [--keys FILE] [--ca FILE] [--queue-records N]
  franz-go consume -b ADDR --num-records N [--decode] [--partitions N] [--partition-fetch-bytes N]`

type options struct {
	bootstrap           string
	records             int64
	payloads            string
	throughput          int64 // 0 is unlimited
	compression         string
	decode              bool
	keys                string
	ca                  string
	queueRecords        int // 0 is the client's default
	partitionFetchBytes int
}

// A round returns a stopped meter, with its client closed.
type round func(topic string) (*meter, error)

func main() {
	// Trades memory for fewer collections.
	debug.SetGCPercent(400)

	run, err := parse(os.Args[1:])
	if err == nil {
		err = serve(run)
	}
	if err != nil {
		fail(err)
	}
}

func parse(arguments []string) (round, error) {
	if len(arguments) == 0 {
		return nil, errors.New(usage)
	}
	var o options
	flags := flag.NewFlagSet(arguments[0], flag.ExitOnError)
	flags.StringVar(&o.bootstrap, "b", "", "a broker's address")
	flags.Int64Var(&o.records, "num-records", 0, "records in each round")
	flags.StringVar(&o.payloads, "payloads", "", "values to send in rotation, each after its big-endian 32-bit length")
	flags.Int64Var(&o.throughput, "throughput", 0, "records per second (default unlimited)")
	flags.StringVar(&o.compression, "compression", "lz4", "lz4 or none")
	flags.BoolVar(&o.decode, "decode", false, "check that each value is a standard message")
	flags.StringVar(&o.keys, "keys", "", "keys to send in rotation, in the form of the payloads (default no keys)")
	flags.StringVar(&o.ca, "ca", "", "use TLS, and trust the authority in this PEM file")
	flags.IntVar(&o.queueRecords, "queue-records", 0, "records that may await their acknowledgement (default the client's)")
	flags.IntVar(&o.partitionFetchBytes, "partition-fetch-bytes", 1<<20, "how much one partition may take of a fetch")
	flags.Int("partitions", 16, "unused, since the client finds a topic's partitions itself")
	if flags.Parse(arguments[1:]) != nil || flags.NArg() > 0 || o.bootstrap == "" || o.records <= 0 || o.throughput < 0 {
		return nil, errors.New(usage)
	}
	switch arguments[0] {
	case "produce":
		values, err := readPayloads(o.payloads)
		keys := [][]byte{nil}
		if err == nil && o.keys != "" {
			keys, err = readPayloads(o.keys)
		}
		return func(topic string) (*meter, error) { return produce(o, keys, values, topic) }, err
	case "consume":
		return func(topic string) (*meter, error) { return consume(o, topic) }, nil
	}
	return nil, errors.New(usage)
}

func serve(run round) error {
	topics := bufio.NewScanner(os.Stdin)
	for topics.Scan() {
		meter, err := run(topics.Text())
		if err != nil {
			return fmt.Errorf("%s: %w", topics.Text(), err)
		}
		report, err := meter.report()
		if err != nil {
			return err
		}
		// Now, or the runtime might collect during another peer's turn.
		runtime.GC()
		if err := json.NewEncoder(os.Stdout).Encode(report); err != nil {
			return err
		}
	}
	return topics.Err()
}

// fail ends the process, from any goroutine.
func fail(err error) {
	fmt.Fprintln(os.Stderr, "error:", err)
	os.Exit(1)
}
