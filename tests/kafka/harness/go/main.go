// The Go clients as drivers. The first argument is franz-go, sarama or kafka-go; driver.rs describes the rest.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/segmentio/kafka-go"
	kafkaplain "github.com/segmentio/kafka-go/sasl/plain"
	"github.com/twmb/franz-go/pkg/kgo"
	franzplain "github.com/twmb/franz-go/pkg/sasl/plain"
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
	case library == "kafka-go":
		produceWithKafkaGo(bootstrap, topic, id)
	case role == "produce":
		produceWithFranz(bootstrap, topic, id)
	default:
		consumeWithFranz(bootstrap, topic, id)
	}
}

// login is for SASL PLAIN.
func login() (user, password string, found bool) {
	user, found = setting("sasl.username")
	password, _ = setting("sasl.password")
	return
}

func franzOptions(bootstrap []string, id string) []kgo.Opt {
	options := []kgo.Opt{kgo.SeedBrokers(bootstrap...), kgo.ClientID(id)}
	if user, password, found := login(); found {
		options = append(options, kgo.SASL(franzplain.Auth{User: user, Pass: password}.AsMechanism()))
	}
	if authority, found := setting("ssl.ca.location"); found {
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(authority)))
		if keyLog, found := setting("driver.key.log"); found {
			config.KeyLogWriter = must(os.Create(keyLog))
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	for _, argument := range os.Args {
		name, value, _ := strings.Cut(argument, "=")
		length := func() time.Duration { return must(time.ParseDuration(value)) }
		switch name {
		case "kgo.ProduceRequestTimeout":
			options = append(options, kgo.ProduceRequestTimeout(length()))
		case "kgo.RequestTimeoutOverhead":
			options = append(options, kgo.RequestTimeoutOverhead(length()))
		case "kgo.MetadataMinAge":
			options = append(options, kgo.MetadataMinAge(length()))
		case "kgo.RetryBackoffFn":
			options = append(options, kgo.RetryBackoffFn(func(int) time.Duration { return length() }))
		case "kgo.RecordRetries":
			options = append(options, kgo.RecordRetries(must(strconv.Atoi(value))))
		default:
			if strings.HasPrefix(name, "kgo.") {
				panic("unknown option " + name)
			}
		}
	}
	return options
}

func produceWithFranz(bootstrap []string, topic, id string) {
	options := append(franzOptions(bootstrap, id), kgo.RecordPartitioner(kgo.ManualPartitioner()))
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
	options := append(franzOptions(bootstrap, id), kgo.ConsumeTopics(topic))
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
	config.Net.SASL.User, config.Net.SASL.Password, config.Net.SASL.Enable = login()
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

// It waits for all replicas, as kafka.NewWriter has it, and does not hold a batch for its default of a second.
func produceWithKafkaGo(bootstrap []string, topic, id string) {
	transport := &kafka.Transport{ClientID: id}
	if user, password, found := login(); found {
		transport.SASL = kafkaplain.Mechanism{Username: user, Password: password}
	}
	writer := &kafka.Writer{
		Addr: kafka.TCP(bootstrap...), Topic: topic, Transport: transport,
		RequiredAcks: kafka.RequireAll, BatchTimeout: 5 * time.Millisecond, Async: true,
		Balancer: kafka.BalancerFunc(func(message kafka.Message, _ ...int) int { return int(message.WriterData.(order).partition) }),
		Completion: func(messages []kafka.Message, err error) {
			for _, message := range messages {
				report(message.WriterData.(order), err)
			}
		},
	}
	eachOrder(func(o order) {
		message := kafka.Message{Value: []byte(o.number), Time: o.timestamp, WriterData: o}
		if err := writer.WriteMessages(context.Background(), message); err != nil {
			report(o, err)
		}
	})
	must(0, writer.Close())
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
