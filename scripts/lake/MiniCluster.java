import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/**
 * HDFS, and YARN with two node managers, on 127.0.0.1. Its argument is an empty folder on the class
 * path. It writes the clients' settings to conf/ there, prints one line, and runs until its input ends.
 */
public class MiniCluster {
    private static final String LOOPBACK = "127.0.0.1";

    public static void main(String[] arguments) {
        Runtime.getRuntime().addShutdownHook(new Thread(MiniCluster::endContainers));
        int status = 0;
        try {
            Path home = Path.of(arguments[0]);
            System.setProperty("test.build.data", home.resolve("data").toString());
            Thread.currentThread().setContextClassLoader(Disk.class.getClassLoader());
            write(home.resolve("core-site.xml"), Map.of("fs.AbstractFileSystem.file.impl", Disk.class.getName()));
            Path conf = Files.createDirectories(home.resolve("conf"));
            String files = startHdfs(home.resolve("hdfs").toFile());
            write(conf.resolve("core-site.xml"), Map.of("fs.defaultFS", files));
            write(conf.resolve("hdfs-site.xml"), Map.of("dfs.replication", "1"));
            write(conf.resolve("yarn-site.xml"), startYarn(files));
            System.out.println(files);
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (Throwable error) {
            error.printStackTrace();
            status = 1;
        }
        endContainers();
        Runtime.getRuntime().halt(status); // nothing here is worth an orderly stop
    }

    private static String startHdfs(File folder) throws Exception {
        MiniDFSCluster hdfs = new MiniDFSCluster.Builder(new HdfsConfiguration(), folder).build();
        hdfs.waitClusterUp();
        hdfs.getFileSystem().mkdirs(hdfs.getFileSystem().getHomeDirectory());
        return "hdfs://" + LOOPBACK + ":" + hdfs.getNameNodePort();
    }

    private static Map<String, String> startYarn(String files) throws Exception {
        Configuration conf = new YarnConfiguration();
        conf.set("fs.defaultFS", files);
        conf.set("yarn.resourcemanager.bind-host", LOOPBACK);
        conf.set("yarn.nodemanager.bind-host", LOOPBACK);
        conf.set("yarn.nodemanager.env-whitelist", String.join(",", System.getenv().keySet()));
        conf.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "8192");
        // As on a real cluster, a container that takes more memory than it asked for is killed.
        conf.set("yarn.minicluster.control-resource-monitoring", "true");
        conf.set("yarn.nodemanager.pmem-check-enabled", "true");
        conf.set("yarn.nodemanager.vmem-check-enabled", "false");
        conf.set("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100");
        conf.set("yarn.scheduler.capacity.root.queues", "default");
        conf.set("yarn.scheduler.capacity.root.default.capacity", "100");
        conf.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1");
        // So that the node managers take turns.
        conf.set("yarn.scheduler.capacity.per-node-heartbeat.multiple-assignments-enabled", "false");

        MiniYARNCluster yarn = new MiniYARNCluster("yarn", 2, 1, 1);
        yarn.init(conf);
        yarn.start();
        if (!yarn.waitForNodeManagersToConnect(60_000)) {
            throw new IllegalStateException("The node managers did not reach the resource manager.");
        }
        Map<String, String> addresses = new TreeMap<>();
        for (String service : List.of("", "scheduler.", "webapp.")) {
            String key = "yarn.resourcemanager." + service + "address";
            addresses.put(key, LOOPBACK + ":" + yarn.getConfig().get(key).replaceAll(".*:", ""));
        }
        return addresses;
    }

    private static void write(Path file, Map<String, String> settings) throws Exception {
        Configuration conf = new Configuration(false);
        settings.forEach(conf::set);
        try (OutputStream stream = Files.newOutputStream(file)) {
            conf.writeXml(stream);
        }
    }

    /** Without its native library, Hadoop would start `chmod` for each file of an unpacked archive. */
    public static class Disk extends DelegateToFileSystem {
        public Disk(URI uri, Configuration conf) throws Exception {
            super(URI.create("file:///"), new RawLocalFileSystem(), conf, "file", false);
        }

        @Override
        public void setPermission(org.apache.hadoop.fs.Path path, FsPermission mode) throws IOException {
            String letters = new FsPermission((short) (mode.toShort() & 0777)).toString();
            Files.setPosixFilePermissions(Path.of(path.toUri().getPath()), PosixFilePermissions.fromString(letters));
        }

        @Override
        public boolean isValidName(String name) {
            return true;
        }
    }

    private static void endContainers() {
        ProcessHandle.current().descendants().toList().forEach(ProcessHandle::destroyForcibly);
    }
}
