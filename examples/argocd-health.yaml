# Lets Argo CD wait for a Database, and show why one needs a person.
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd-health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.db.example.com_Database: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for the operator"}
    end
    local holds, message = {}, {}
    for _, condition in ipairs(status.conditions or {}) do
      holds[condition.type] = condition.status == "True"
      message[condition.type] = condition.message
    end
    if obj.spec.paused then
      return {status = "Suspended", message = "it is paused"}
    elseif holds.Stalled then
      return {status = "Degraded", message = message.Stalled}
    elseif not holds.Ready then
      return {status = "Progressing", message = message.Ready}
    elseif obj.spec.hibernate then
      return {status = "Suspended", message = "it hibernates"}
    elseif holds.Degraded then
      return {status = "Degraded", message = message.Degraded}
    end
    return {status = "Healthy", message = message.Ready}
