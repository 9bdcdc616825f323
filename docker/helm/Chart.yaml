apiVersion: v2
name: modelyard
description: One OpenAI-compatible endpoint for every model a team runs itself
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0" # for the preStop hook that sleeps
