<?xml version="1.0" encoding="UTF-8"?>
<!-- Resolves the jars of a peer that the benchmark compares with. Nothing is built from this file. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>leaderlens</groupId>
  <artifactId>benchmark-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>io.kroxylicious</groupId><artifactId>kroxylicious-runtime</artifactId><version>0.9.0</version></dependency>
  </dependencies>
</project>
