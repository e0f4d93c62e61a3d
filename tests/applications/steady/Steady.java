import java.sql.DriverManager;
import java.util.concurrent.CompletableFuture;

/** As steady.py, for JDBC. Both drivers prepare the statement on the server. */
public class Steady {
    public static void main(String[] arguments) throws Exception {
        var url = System.getenv("DATABASE_URL");
        var isPostgres = url.startsWith("jdbc:postgresql");
        var end = CompletableFuture.runAsync(() -> new java.util.Scanner(System.in).hasNext());
        try (var connection = DriverManager.getConnection(url)) {
            connection.createStatement().execute(isPostgres ? "SET app.tenant = 'jdbc'" : "SET @tenant = 'jdbc'");
            connection.setAutoCommit(false);
            var tenant = isPostgres ? "current_setting('app.tenant')" : "@tenant";
            var insert = connection.prepareStatement("INSERT INTO steady VALUES (" + tenant + ", ?)");
            var turn = 0;
            for (; !end.isDone(); turn++) {
                insert.setInt(1, turn);
                insert.executeUpdate();
                connection.commit();
                Thread.sleep(100);
            }
            System.out.println(turn);
        }
    }
}
