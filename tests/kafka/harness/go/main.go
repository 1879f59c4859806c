// The Go clients as drivers. The first argument is franz-go or sarama; driver.rs describes the rest.
package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
)

type order struct {
	partition int32
	number    string
	timestamp time.Time
	sent      int64
}

// linger is zero unless a linger.ms argument sets it.
var linger time.Duration

func setting(key string) (string, bool) {
	for _, argument := range os.Args {
		if value, found := strings.CutPrefix(argument, key+"="); found {
			return value, true
		}
	}
	return "", false
}

func main() {
	if millis, found := setting("linger.ms"); found {
		linger = must(time.ParseDuration(millis + "ms"))
	}
	library, role, bootstrap, topic, id := os.Args[1], os.Args[2], strings.Split(os.Args[3], ","), os.Args[4], os.Args[5]
	switch {
	case library == "sarama":
		produceWithSarama(bootstrap, topic, id)
	case role == "produce":
		produceWithFranz(bootstrap, topic, id)
	default:
		consumeWithFranz(bootstrap, topic, id)
	}
}

func produceWithFranz(bootstrap []string, topic, id string) {
	options := []kgo.Opt{kgo.SeedBrokers(bootstrap...), kgo.ClientID(id), kgo.RecordPartitioner(kgo.ManualPartitioner())}
	if slices.Contains(os.Args, "enable.idempotence=false") {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	if linger > 0 {
		options = append(options, kgo.ProducerLinger(linger))
	}
	client := must(kgo.NewClient(options...))
	eachOrder(func(o order) {
		record := &kgo.Record{Topic: topic, Partition: o.partition, Value: []byte(o.number), Timestamp: o.timestamp}
		client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { report(o, err) })
	})
	must(0, client.Flush(context.Background()))
}

func consumeWithFranz(bootstrap []string, topic, id string) {
	options := []kgo.Opt{kgo.SeedBrokers(bootstrap...), kgo.ClientID(id), kgo.ConsumeTopics(topic)}
	if limit, found := setting("max.partition.fetch.bytes"); found {
		options = append(options, kgo.FetchMaxPartitionBytes(int32(must(strconv.Atoi(limit)))))
	}
	client := must(kgo.NewClient(options...))
	for {
		client.PollFetches(context.Background()).EachRecord(func(record *kgo.Record) {
			number, _, _ := bytes.Cut(record.Value, []byte(" "))
			report(order{partition: record.Partition, number: string(number), sent: record.Timestamp.UnixMicro()}, nil)
		})
	}
}

func produceWithSarama(bootstrap []string, topic, id string) {
	config := sarama.NewConfig()
	config.ClientID, config.Producer.Partitioner, config.Producer.Return.Successes = id, sarama.NewManualPartitioner, true
	if slices.Contains(os.Args, "enable.idempotence=true") {
		config.Producer.Idempotent, config.Producer.RequiredAcks, config.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
	}
	config.Producer.Flush.Frequency = linger
	producer := must(sarama.NewAsyncProducer(bootstrap, config))
	var reporters sync.WaitGroup
	reporters.Go(func() {
		for message := range producer.Successes() {
			report(message.Metadata.(order), nil)
		}
	})
	reporters.Go(func() {
		for failure := range producer.Errors() {
			report(failure.Msg.Metadata.(order), failure.Err)
		}
	})
	eachOrder(func(o order) {
		value := sarama.StringEncoder(o.number)
		producer.Input() <- &sarama.ProducerMessage{Topic: topic, Partition: o.partition, Value: value, Timestamp: o.timestamp, Metadata: o}
	})
	producer.AsyncClose()
	reporters.Wait()
}

func eachOrder(send func(order)) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var o order
		var millis int64
		must(fmt.Sscan(lines.Text(), &o.partition, &o.number, &millis))
		if millis != 0 {
			o.timestamp = time.UnixMilli(millis)
		}
		o.sent = time.Now().UnixMicro()
		send(o)
	}
}

func report(o order, err error) {
	outcome := "ok"
	if err != nil {
		outcome = "failed"
		fmt.Fprintln(os.Stderr, err)
	}
	fmt.Println(o.partition, o.number, o.sent, time.Now().UnixMicro(), outcome)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
