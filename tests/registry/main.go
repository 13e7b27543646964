// Command registry runs franz-go's srfake, a Schema Registry that shares no code with the engine.
// It prints its URL on loopback, then a line for each request, and serves until its standard input closes.
//
// Each line of input sets how it answers from then on, and is printed once it is in force:
//
//	up    as a registry
//	cut   by closing the connection
//	503   with that status and a proxy's page, as for any other number
//	lost  like 404 when it is asked for a schema by its number, and otherwise like up
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/sr/srfake"
)

func main() {
	authorization := flag.String("authorization", "", "what each request's Authorization header must be")
	identity := flag.String("identity", "", "a PEM file with the certificate and the key for https")
	clientAuthority := flag.String("client-authority", "", "a PEM file with the authority of clients' certificates")
	flag.Parse()

	var options []srfake.Option
	if *authorization != "" {
		options = append(options, srfake.WithAuth(*authorization))
	}
	registry := srfake.NewRegistry(options...).Handler()
	var mode atomic.Value
	mode.Store("up")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		fmt.Println(request.Method, request.URL.Path)
		current := mode.Load().(string)
		if current == "lost" && strings.HasPrefix(request.URL.Path, "/schemas/ids/") {
			current = "404"
		}
		if status, err := strconv.Atoi(current); err == nil {
			http.Error(reply, "<html>"+http.StatusText(status)+"</html>", status)
		} else if current == "cut" {
			panic(http.ErrAbortHandler)
		} else {
			registry.ServeHTTP(reply, request)
		}
	}))
	if *identity == "" {
		server.Start()
	} else {
		server.TLS = tlsConfig(*identity, *clientAuthority)
		server.StartTLS()
	}
	fmt.Println(server.URL)

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		mode.Store(lines.Text())
		fmt.Println(lines.Text())
	}
}

func tlsConfig(identity, clientAuthority string) *tls.Config {
	certificate, err := tls.LoadX509KeyPair(identity, identity)
	if err != nil {
		log.Fatal(err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}}
	if clientAuthority != "" {
		authority, err := os.ReadFile(clientAuthority)
		if err != nil {
			log.Fatal(err)
		}
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs = x509.NewCertPool()
		config.ClientCAs.AppendCertsFromPEM(authority)
	}
	return config
}
