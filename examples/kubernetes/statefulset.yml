# MariaDB Galera as a StatefulSet. Put your own build of images/galera in `image`, and make the secret:
#
#   kubectl create secret generic db --from-literal=slotinit="$(openssl rand -hex 32)" --from-literal=root='…'
#
# Applications connect to `db`: port 3306 is any member, and port 3307 is always the same one.
apiVersion: v1
kind: Service
metadata: {name: db-peers}
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app: db}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: db}
  ports: [{name: any, port: 3306}, {name: primary, port: 3307}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db-peers
  replicas: 3
  # The first start and a recovery need the members together. Updates still go one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      terminationGracePeriodSeconds: 120
      containers:
        - name: db
          image: slotinit/galera
          env:
            - {name: SLOTINIT_PEERS, value: db-peers}
            - {name: SLOTINIT_FORWARD, value: "3307:3306"}
            - {name: SLOTINIT_SECRET_FILE, value: /secrets/slotinit}
            - {name: MARIADB_ROOT_PASSWORD_FILE, value: /secrets/root}
          readinessProbe:
            httpGet: {path: /ready, port: 7468}
            periodSeconds: 2
          # /health fails during a long transfer, which must not get the pod killed.
          livenessProbe:
            httpGet: {path: /status, port: 7468}
            failureThreshold: 6
          volumeMounts:
            - {name: data, mountPath: /var/lib/mysql}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: db}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
