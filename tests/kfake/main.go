// Command kfake runs franz-go's kfake, a broker that shares no code with Apache Kafka or with the engine.
// It prints the bootstrap list of three nodes on loopback, and serves until its standard input closes.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"
)

func main() {
	logger := kfake.BasicLogger(os.Stderr, kfake.LogLevelWarn)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.WithLogger(logger))
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	fmt.Println(strings.Join(cluster.ListenAddrs(), ","))
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Print(err)
	}
}
