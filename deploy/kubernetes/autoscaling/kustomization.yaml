# Applied by itself, as it needs KEDA in the cluster: kubectl apply -k kubernetes/autoscaling
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: explore-cluster
resources: [scaled-objects.yaml]
