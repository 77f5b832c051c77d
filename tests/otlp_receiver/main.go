// The OpenTelemetry Collector's OTLP receiver alone, for the tests of traces. It listens for HTTP
// at the address in its argument, and prints each batch of spans as one line of JSON.
package main

import (
	"context"
	"fmt"
	"os"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func show(_ context.Context, traces ptrace.Traces) error {
	line, err := (&ptrace.JSONMarshaler{}).MarshalTraces(traces)
	if err == nil {
		_, err = fmt.Printf("%s\n", line)
	}
	return err
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	background, factory := context.Background(), otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	settings := map[string]any{"protocols::http::endpoint": os.Args[1]}
	check(confmap.NewFromStringMap(settings).Unmarshal(config))
	printer, err := consumer.NewTraces(show)
	check(err)
	identity := receivertest.NewNopSettings(factory.Type())
	receiver, err := factory.CreateTraces(background, identity, config, printer)
	check(err)
	check(receiver.Start(background, componenttest.NewNopHost()))
	select {}
}
