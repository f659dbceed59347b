apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemigrations.clusterman.yelp.com
spec:
  group: clusterman.yelp.com
  scope: Cluster
  names: {kind: NodeMigration, singular: nodemigration, plural: nodemigrations}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pool, type: string, jsonPath: .spec.pool}
        - {name: Status, type: string, jsonPath: '.metadata.labels.clusterman\.yelp\.com/migration_status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.metadata.annotations.clusterman\.yelp\.com/message'}
      schema:
        openAPIV3Schema:
          description: Requests the replacement of a pool's nodes that do not meet a condition.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [cluster, pool, condition]
              properties:
                cluster: {type: string}
                pool: {type: string}
                label_selectors:
                  description: Only nodes that match all of these are considered.
                  type: array
                  items: {type: string}
                condition:
                  description: The state that the nodes should have.
                  type: object
                  required: [trait, target]
                  properties:
                    trait: {type: string, enum: [kernel, lsbrelease, instance_type, uptime, ami, kubelet]}
                    operator: {type: string, default: eq, enum: [gt, ge, eq, ne, lt, le, in, notin]}
                    target: {type: string}
