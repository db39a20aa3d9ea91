"""A Kubernetes API server with its controllers, and a stand-in for the kubelet that starts processes."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from deploy.stack import Service, free_port
from deploy.stack.process import Process
from deploy.stack.web import http_get
from tests.support.chart import CHART
from tests.support.compose import ROOT

PROGRAMS = Path(os.environ.get("KUBERNETES_PROGRAMS", ROOT / ".venv/interop/kubernetes/bin"))
TOKEN = "only-for-this-test"


class Program(Process):
    def __init__(self, folder, name, arguments, is_ready, port=None):
        super().__init__(folder, name, port)
        self._arguments, self._check = arguments, is_ready

    def _prepare(self):
        return [PROGRAMS / self.name, *self._arguments]

    def _is_ready(self):
        return self._check()


class Cluster:
    """An API server and its controllers, with a namespace that admits only `restricted` pods."""

    def __init__(self, folder, cleanup):
        self._config, port, etcd, peers = folder / "kubeconfig", free_port(), free_port(), free_port()
        key, store = folder / "accounts.key", f"http://127.0.0.1:{etcd}"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (folder / "tokens.csv").write_text(f"{TOKEN},admin,1,system:masters\n")
        server = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(folder / "apiserver.crt"),
        }
        context = {"cluster": "test", "user": "test", "namespace": "default"}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": context}],
        }
        self._config.write_text(
            json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "test", **config})
        )
        urls = [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
        etcd_options = [*urls, f"--listen-peer-urls=http://127.0.0.1:{peers}", f"--data-dir={folder}/etcd"]
        api_options = [
            f"--etcd-servers={store}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.0.0.0/24",
        ]
        controllers = "--controllers=deployment,replicaset,serviceaccount,disruption"
        controller_options = [
            f"--kubeconfig={self._config}",
            controllers,
            "--secure-port=0",
            "--leader-elect=false",
        ]
        for program in (
            Program(folder, "etcd", etcd_options, lambda: True),
            Program(folder, "kube-apiserver", api_options, lambda: self._works("get", "--raw", "/readyz")),
            Program(
                folder,
                "kube-controller-manager",
                controller_options,
                lambda: self._works("get", "sa/default"),
            ),
        ):
            cleanup.callback(program.start().kill)
        self.run("kubectl", "label", "namespace/default", "pod-security.kubernetes.io/enforce=restricted")

    def run(self, program, *arguments, given=None, check=True):
        command = [PROGRAMS / program, "--kubeconfig", self._config, *arguments]
        result = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "--output=json").stdout)

    def install(self, release, values):
        self.run("helm", "upgrade", "--install", release, CHART, "--values", "-", given=values)

    def pods(self, release):
        """The release's pods that the controllers have made and the API server has admitted."""
        return self.get("pods", f"--selector=app.kubernetes.io/instance={release}")["items"]

    def _works(self, *arguments):
        return not self.run("kubectl", *arguments, check=False).returncode


class Pod(Service):
    """A pod's container as a process. Only its mounts and its address are changed."""

    def __init__(self, cluster, pod, folder):
        (self.container,), name = pod["spec"]["containers"], pod["metadata"]["name"]
        self._cluster, self._local = cluster, {"0.0.0.0": "127.0.0.1"}
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in self.container["volumeMounts"]:
            volume = volumes[mount["name"]]
            source = folder / volume.get("persistentVolumeClaim", {}).get(
                "claimName", f"{name}-{mount['name']}"
            )
            source.mkdir(exist_ok=True)
            if "configMap" in volume:
                for file, text in cluster.get("configmap", volume["configMap"]["name"])["data"].items():
                    (source / file).write_text(text)
            self._local[mount["mountPath"]] = str(source)
        env = {variable["name"]: self._value(variable) for variable in self.container["env"]}
        env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": self._local["/tmp"]}
        super().__init__(folder, name, (), env)

    def passes(self, probe):
        try:
            return http_get(self.port, self.container[probe]["httpGet"]["path"])[0] == 200
        except OSError:
            return False

    def _value(self, variable):
        if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
            return base64.b64decode(
                self._cluster.get("secret", secret["name"])["data"][secret["key"]]
            ).decode()
        return re.sub(
            "|".join(f"^{re.escape(old)}" for old in self._local),
            lambda m: self._local[m[0]],
            variable["value"],
        )

    def _prepare(self):
        return self.container["command"]

    def _is_ready(self):
        return self.passes("readinessProbe")


class Node:
    """Runs a release's pods and reports them ready, as a kubelet would, so that a rolling update goes on."""

    def __init__(self, cluster, release, folder, cleanup):
        self.running, self._ready = {}, set()
        self._cluster, self._release, self._folder, self._cleanup = cluster, release, folder, cleanup

    def sync(self):
        """Start and stop processes to match the pods. Returns whether every Deployment has rolled out."""
        wanted = {pod["metadata"]["name"]: pod for pod in self._cluster.pods(self._release)}
        for name in self.running.keys() - wanted.keys():
            self.running[name].stop()
            assert self.running.pop(name).exit_code == 0
        for name in wanted.keys() - self.running.keys():
            self.running[name] = Pod(self._cluster, wanted[name], self._folder).start(wait=False)
            self._cleanup.callback(self.running[name].kill)
        for name, pod in self.running.items():
            assert pod.running, pod.log_text()
            if name not in self._ready and pod.passes("readinessProbe"):
                status = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
                self._cluster.run(
                    "kubectl", "patch", "pod", name, "--subresource=status", "--patch", json.dumps(status)
                )
                self._ready.add(name)
        found = self._cluster.get("deployments", f"--selector=app.kubernetes.io/instance={self._release}")[
            "items"
        ]
        return (
            self._ready >= wanted.keys()
            and len(wanted) == sum(d["spec"]["replicas"] for d in found)
            and all(
                d["status"].get("observedGeneration") == d["metadata"]["generation"]
                and d["spec"]["replicas"]
                == d["status"].get("updatedReplicas")
                == d["status"].get("readyReplicas")
                for d in found
            )
        )
