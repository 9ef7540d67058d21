/** Names what is used of the package, so that the bundle can leave out its generated clients. */
export { KubeConfig } from "@kubernetes/client-node";
